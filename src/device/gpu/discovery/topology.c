#include "device/gpu/discovery/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sizes.h"
#include "base/system_files.h"

const char *system_root(void) {
    return getenv("HERON_SYSTEM_ROOT") ?: "";
}

const char *loader_folder(void) {
    return *system_root() ? "/usr/lib/" : "";
}

static const char *rooted(char out[PATH_MAX], const char *path) {
    return snprintf(out, PATH_MAX, "%s%s", system_root(), path) < PATH_MAX ? out : "";
}

// The number after `key` on the first line that starts with it, or 0.
static uint64_t read_number(const char *folder, const char *name, const char *key) {
    char path[PATH_MAX];
    return system_file_number(rooted(path, folder), name, key, 0);
}

// Goes by the chip's version, since the kernel does not say, and the runtime may be missing.
static bool is_integrated(uint64_t version) {
    static const uint64_t OLDER[] = {70000, 80001, 90002, 90009, 90012, 100103, 100303, 100305, 100306, 100307, 110003};
    for (size_t i = 0; i < COUNT_OF(OLDER); i++)
        if (version == OLDER[i])
            return true;
    return version / 100 == 1105;
}

static bool read_line(const char *path, char *out, int size) {
    FILE *file = fopen(path, "re");
    const bool read = file && fgets(out, size, file);
    if (file)
        fclose(file);
    *(read ? strchrnul(out, '\n') : out) = '\0';
    return read;
}

bool topology_read_line(const char *file, char *out, int size) {
    char path[PATH_MAX];
    return read_line(rooted(path, file), out, size);
}

static const char *firmware_path(char out[PATH_MAX], const AmdNode *node, const char *name) {
    char file[96];
    snprintf(file, sizeof file, "/sys/class/drm/renderD%u/device/fw_version/%s_fw_version", node->render_minor, name);
    return rooted(out, file);
}

static unsigned read_firmware(const char *path) {
    char text[32];
    return read_line(path, text, sizeof text) ? (unsigned)strtoul(text, NULL, 16) : 0;
}

void topology_list_firmware(const AmdNode *node, Buffer *out) {
    char pattern[PATH_MAX];
    glob_t found;
    if (glob(firmware_path(pattern, node, "*"), 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        const unsigned version = read_firmware(found.gl_pathv[i]);
        if (version)
            buffer_printf(out, " %.*s %#x", (int)(strlen(name) - strlen("_fw_version")), name, version);
    }
    globfree(&found);
}

static uint64_t read_pool(const char *folder) {
    enum { PUBLIC_FRAME_BUFFER = 1, PRIVATE_FRAME_BUFFER = 2 };
    uint64_t bytes = 0;
    for (int bank = 0;; bank++) {
        char name[48];
        snprintf(name, sizeof name, "mem_banks/%d/properties", bank);
        const uint64_t size = read_number(folder, name, "size_in_bytes "),
                       type = read_number(folder, name, "heap_type ");
        if (!size)
            return bytes;
        bytes += type == PUBLIC_FRAME_BUFFER || type == PRIVATE_FRAME_BUFFER ? size : 0;
    }
}

static void read_memory(AmdNode *node) {
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/class/drm/renderD%u/device", node->render_minor);
    node->vram = read_number(folder, "mem_info_vram_total", "");
    node->vram_used = read_number(folder, "mem_info_vram_used", "");
    node->gtt = read_number(folder, "mem_info_gtt_total", "");
    node->gtt_used = read_number(folder, "mem_info_gtt_used", "");
    // AMD's own build of the driver renames the module.
    const uint64_t pages = read_number("/sys/module/amdttm/parameters", "pages_limit", "")
                               ?: read_number("/sys/module/ttm/parameters", "pages_limit", "");
    node->ttm_limit = MIN(pages, UINT64_MAX / getpagesize()) * getpagesize();
}

static bool read_node(const char *folder, AmdNode *node) {
    const uint64_t simds = read_number(folder, "properties", "simd_count ");
    if (!simds)
        return false; // a CPU, or hidden
    const uint64_t version = read_number(folder, "properties", "gfx_target_version ");
    const uint16_t domain = (uint16_t)read_number(folder, "properties", "domain ");
    const uint16_t location = (uint16_t)read_number(folder, "properties", "location_id ");
    *node = (AmdNode){
        .integrated = is_integrated(version),
        .pool = read_pool(folder),
        .compute_units = (unsigned)(simds / (read_number(folder, "properties", "simd_per_cu ") ?: 2)),
        .megahertz = (unsigned)read_number(folder, "properties", "max_engine_clk_fcompute "),
        .render_minor = (unsigned)read_number(folder, "properties", "drm_render_minor "),
        .reports_save_area = read_number(folder, "properties", "cwsr_size ") != 0,
    };
    char path[PATH_MAX];
    node->mes_firmware = read_firmware(firmware_path(path, node, "mes"));
    snprintf(node->chip, sizeof node->chip, "gfx%u%x%x", (unsigned)(version / 10000 % 100),
             (unsigned)(version / 100 % 100), (unsigned)(version % 100));
    snprintf(node->pci, sizeof node->pci, "%04x:%02x:%02x.%x", domain, location >> 8, location >> 3 & 31, location & 7);
    snprintf(node->render_node, sizeof node->render_node, "/dev/dri/renderD%u", node->render_minor);
    read_memory(node);
    return true;
}

int topology_amd_nodes(AmdNode out[MOST_GPUS]) {
    int count = 0;
    for (int index = 0; count < MOST_GPUS; index++) {
        char folder[64], path[PATH_MAX];
        snprintf(folder, sizeof folder, "/sys/devices/virtual/kfd/kfd/topology/nodes/%d", index);
        if (!path_is_folder(rooted(path, folder)))
            break;
        count += read_node(folder, &out[count]);
    }
    return count;
}

bool topology_has(const char *pattern) {
    char path[PATH_MAX];
    glob_t found;
    if (glob(rooted(path, pattern), 0, NULL, &found) != 0)
        return false;
    globfree(&found);
    return true;
}

bool topology_may_open(const char *device, Error *err) {
    char buffer[PATH_MAX];
    const char *path = rooted(buffer, device);
    struct stat status;
    if (stat(path, &status) != 0)
        return FAIL(err, ERROR_IO, "cannot find %s (%s); a container needs --device %s", device, strerror(errno),
                    device);
    if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0)
        return true;
    if (errno != EACCES)
        return FAIL(err, ERROR_IO, "cannot open %s (%s); a container needs --device %s", device, strerror(errno),
                    device);
    // A container's groups may have other names than the host's, or none, so the number is what counts.
    const unsigned group = status.st_gid;
    const struct group *entry = getgrgid(group);
    if (group == 0 || (status.st_mode & 060) != 060)
        return FAIL(err, ERROR_IO,
                    "no permission for %s, which has group %u and mode %03o; give it a group that you are in, such as "
                    "render, and mode 660",
                    device, group, status.st_mode & 0777);
    return FAIL(err, ERROR_IO,
                "no permission for %s; join group %u (%s) with 'sudo usermod -aG %u $USER' and log in again, or start "
                "the container with --group-add %u",
                device, group, entry ? entry->gr_name : "unnamed here", group, group);
}
