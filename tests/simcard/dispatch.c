// The state in which waves start follows LLVM's description of the AMDHSA ABI.
#include "dispatch.h"

#include <elf.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "report.h"
#include "settings.h"
#include "wave.h"

typedef struct {
    uint32_t lds_bytes, scratch_bytes, argument_bytes, reserved_1;
    int64_t entry; // from the descriptor
    uint32_t reserved_2[5], resources_3, resources_1, resources_2;
    uint16_t properties;
} Descriptor;

enum { WANTS_PACKET = 1 << 1, WANTS_ARGUMENTS = 1 << 3, WAVE32 = 1 << 10 }; // its properties
enum { IEEE_FLOATS = 0xf0 }; // its float mode: rounding to the nearest, with denormals

static const Descriptor *descriptor_of(int card, const hsa_kernel_dispatch_packet_t *packet) {
    return memory_real_bytes(card, packet->kernel_object, sizeof(Descriptor));
}

// A loaded code object starts its allocation. It keeps its dynamic symbols, where "NAME.kd" is a descriptor.
static void find_name(const Region *code, uint64_t descriptor, char *name, size_t size) {
    const uint8_t *image = code->bytes[REAL];
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        report("a kernel lies in no code object");
    const Elf64_Phdr *segment = (const Elf64_Phdr *)(image + header->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    uint64_t tables[DT_NUM] = {0};
    for (const Elf64_Dyn *entry = (const Elf64_Dyn *)(image + segment->p_vaddr); entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM)
            tables[entry->d_tag] = entry->d_un.d_ptr;
    const Elf64_Sym *symbols = (const Elf64_Sym *)(image + tables[DT_SYMTAB]);
    const Elf64_Word symbol_count = ((const Elf64_Word *)(image + tables[DT_HASH]))[1];
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + symbol_count; symbol++) {
        const char *found = (const char *)image + tables[DT_STRTAB] + symbol->st_name;
        if (symbol->st_value == descriptor - code->start)
            snprintf(name, size, "%.*s", (int)strcspn(found, "."), found);
    }
}

bool dispatch_is_copy(int card, const hsa_kernel_dispatch_packet_t *packet) {
    if (!(descriptor_of(card, packet)->properties & WAVE32))
        return true;
    char name[128] = "";
    find_name(memory_find(packet->kernel_object), packet->kernel_object, name, sizeof name);
    return strstr(name, "__amd_rocclr_") == name;
}

// The HSA runtime's three kernels are wave64, so they are not interpreted but recognised by their arguments: the
// starts of the phases of a fill or a copy, its end, and the size of the grid.
static void run_hsa_kernel(int card, const hsa_kernel_dispatch_packet_t *packet) {
    const uint64_t *words = memory_real_bytes(card, (uintptr_t)packet->kernarg_address, 11 * sizeof *words);
    if (words[3] >> 32 == packet->grid_size_x) {
        memory_fill(card, words[0], (uint32_t)words[3], words[2] - words[0]);
        return;
    }
    const int end = words[0] % 4 == words[1] % 4 ? 8 : 4;
    if ((uint32_t)words[end + 2] != packet->grid_size_x)
        report("only wave32 kernels are simulated");
    memory_copy(card, words[1], words[0], words[end] - words[0]);
}

static void set_pointer(uint32_t *to, const void *pointer) {
    memcpy(to, &pointer, sizeof pointer);
}

static void start_wave(Wave *wave, const hsa_kernel_dispatch_packet_t *packet, const Descriptor *descriptor,
                       const uint32_t workgroup[3]) {
    Registers *registers = &wave->registers[REAL];
    memset(registers, 0xff, offsetof(Registers, v[wave->launch->vgprs]));
    uint32_t *s = registers->s, *next = s;
    s[SCC] = 0;
    if (descriptor->properties & WANTS_PACKET)
        set_pointer((next += 2) - 2, packet);
    if (descriptor->properties & WANTS_ARGUMENTS)
        set_pointer(next, packet->kernarg_address);
    if (wave->launch->formats == RDNA4_FORMATS) {
        s[TTMP + 7] = workgroup[2] << 16 | workgroup[1];
        s[TTMP + 8] = wave->index << 25;
        s[TTMP + 9] = workgroup[0];
    } else {
        next = s + (descriptor->resources_2 >> 1 & 31);
        for (int axis = 0; axis < 3; axis++)
            if (descriptor->resources_2 >> (7 + axis) & 1)
                *next++ = workgroup[axis];
    }
    const uint32_t width = packet->workgroup_size_x, height = packet->workgroup_size_y;
    s[EXEC] = 0;
    for (uint32_t lane = 0, thread = wave->index * LANES; lane < LANES; lane++, thread++) {
        const uint32_t x = thread % width, y = thread / width % height, z = thread / width / height;
        registers->v[0][lane] = x | y << 10 | z << 20;
        s[EXEC] |= (uint32_t)(z < packet->workgroup_size_z && workgroup[0] * width + x < packet->grid_size_x) << lane;
    }
    wave->pc = packet->kernel_object + descriptor->entry;
}

static uint32_t next_stretch(void) {
    static uint32_t time;
    if (__builtin_add_overflow(time, STRETCH_TIMES, &time))
        report("the race check has counted all the barriers that it can");
    return time;
}

static void run_workgroup(Launch *launch, const hsa_kernel_dispatch_packet_t *packet, const uint32_t workgroup[3]) {
    static Wave waves[MOST_WAVES];
    const Descriptor *descriptor = descriptor_of(launch->card, packet);
    const int count = DIVIDE_UP(packet->workgroup_size_x * packet->workgroup_size_y * packet->workgroup_size_z, LANES);
    memcpy(whereabouts.workgroup, workgroup, sizeof whereabouts.workgroup);
    launch->lds = memory_fresh_local(LOCAL_LDS, packet->group_segment_size);
    launch->scratch = memory_fresh_local(LOCAL_SCRATCH, count * LANES * launch->lane_scratch_bytes);
    for (Wave *wave = waves; wave < waves + count; wave++) {
        memset(&wave->worlds, 0, sizeof *wave - offsetof(Wave, worlds)); // the registers are many, and few are used
        wave->worlds = 1;
        wave->launch = launch;
        wave->index = (int)(wave - waves);
        start_wave(wave, packet, descriptor, workgroup);
    }
    Times *times = &launch->times;
    times->workgroup = times->fence = times->stretch = next_stretch();
    for (bool is_running = true; is_running;) {
        bool is_fenced = true;
        is_running = false;
        for (Wave *wave = waves; wave < waves + count; wave++) {
            if (!wave->has_ended)
                wave_run(wave);
            is_running |= !wave->has_ended;
            is_fenced &= !wave->has_stores_outstanding;
        }
        times->stretch = next_stretch();
        times->fence = is_fenced ? times->stretch : times->fence;
    }
}

static void write_counts(const Launch *launch, const char *name, uint64_t workgroups, uint64_t run) {
    FILE *file = settings()->counts;
    fprintf(file, "{\"kernel\": \"%s\", \"card\": %d, \"workgroups\": %" PRIu64 ", \"workgroups_run\": %" PRIu64, name,
            launch->card, workgroups, run);
#define WRITE_COUNT(name) fprintf(file, ", \"" #name "\": %" PRIu64, launch->counts.name *workgroups / run);
    EACH_COUNT(WRITE_COUNT)
    fputs("}\n", file);
    fflush(file);
}

static bool is_sampled(const char *name) {
    char entry[160];
    snprintf(entry, sizeof entry, ",%s,", name);
    return memory_is_sampling() && !strstr(settings()->whole_kernels, entry);
}

static void check_descriptor(const Descriptor *descriptor) {
    if (descriptor->properties & 0x7f & ~(WANTS_PACKET | WANTS_ARGUMENTS))
        report("a kernel asks for registers that are not simulated, such as the queue's address");
    if ((descriptor->resources_1 >> 12 & 0xff) != IEEE_FLOATS)
        report("other float modes than IEEE's are not simulated");
}

void dispatch(int card, const hsa_kernel_dispatch_packet_t *packet, bool is_ordered) {
    static uint32_t launch_time;
    const Descriptor *descriptor = descriptor_of(card, packet);
    if (!(descriptor->properties & WAVE32)) {
        run_hsa_kernel(card, packet);
        return;
    }
    Region *code = memory_find(packet->kernel_object);
    code->program = code->program ?: allocated(calloc(code->reserved / 4, sizeof *code->program));
    char name[128] = "";
    find_name(code, packet->kernel_object, name, sizeof name);
    whereabouts = (Whereabouts){.kernel = name, .instruction = "the start"};
    check_descriptor(descriptor);
    if (descriptor->argument_bytes)
        memory_accept_from_host(card, (uintptr_t)packet->kernarg_address, descriptor->argument_bytes);
    launch_time = is_ordered ? next_stretch() : launch_time;
    Launch launch = {
        .card = card,
        .formats = settings()->cards[card].is_rdna4 ? RDNA4_FORMATS : RDNA3_FORMATS,
        .code = code,
        .lane_scratch_bytes = packet->private_segment_size,
        .vgprs = MIN((int)(descriptor->resources_1 % 64 + 1) * 8, VGPRS),
        .stores_nothing = !dispatch_is_copy(card, packet) && is_sampled(name),
        .times.launch = launch_time,
    };
    const uint64_t columns = DIVIDE_UP(packet->grid_size_x, packet->workgroup_size_x);
    const uint64_t rows = DIVIDE_UP(packet->grid_size_y, packet->workgroup_size_y);
    const uint64_t workgroups = columns * rows * DIVIDE_UP(packet->grid_size_z, packet->workgroup_size_z);
    const uint64_t run = launch.stores_nothing ? MIN(workgroups, settings()->sample) : workgroups;
    for (uint64_t i = 0; i < run; i++) {
        const uint64_t index = (2 * i + 1) * workgroups / (2 * run); // the middles of equal parts
        run_workgroup(&launch, packet, (uint32_t[]){index % columns, index / columns % rows, index / columns / rows});
    }
    if (settings()->counts && run)
        write_counts(&launch, name, workgroups, run);
    whereabouts.kernel = NULL;
}
