// The state in which waves start follows LLVM's description of the AMDHSA ABI.
#include "dispatch.h"

#include <elf.h>
#include <math.h>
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

static int waves_a_workgroup(const hsa_kernel_dispatch_packet_t *packet) {
    return DIVIDE_UP(packet->workgroup_size_x * packet->workgroup_size_y * packet->workgroup_size_z, LANES);
}

static uint32_t next_stretch(void) {
    static uint32_t time;
    if (__builtin_add_overflow(time, STRETCH_TIMES, &time))
        report("the race check has counted all the barriers that it can");
    return time;
}

static uint64_t busyness(const Counts *counts) {
    return counts->vector_instructions + 16 * (counts->int8_matrix_instructions + counts->float_matrix_instructions);
}

// After a barrier no wave is ahead of the slowest. Gives the trips that that one has made.
static uint32_t count_stretch(Tally *tally, Wave *waves, int count) {
    const Wave *busiest = waves;
    uint32_t trips = 0;
    for (const Wave *wave = waves; wave < waves + count; wave++) {
        busiest = busyness(&wave->counts) > busyness(&busiest->counts) ? wave : busiest;
        trips = MAX(trips, wave->trips);
    }
    counts_add(&tally->path.counts, &busiest->counts, 1);
    for (Wave *wave = waves; wave < waves + count; wave++) {
        counts_add(&tally->counts, &wave->counts, 1);
        wave->counts = (Counts){0};
        wave->trips = trips;
    }
    return trips;
}

static void run_workgroup(Launch *launch, const hsa_kernel_dispatch_packet_t *packet, uint64_t index,
                          Tally tallies[LAUNCH_PARTS]) {
    static Wave waves[MOST_WAVES];
    const Descriptor *descriptor = descriptor_of(launch->card, packet);
    const int count = waves_a_workgroup(packet);
    const uint64_t columns = DIVIDE_UP(packet->grid_size_x, packet->workgroup_size_x);
    const uint64_t rows = DIVIDE_UP(packet->grid_size_y, packet->workgroup_size_y);
    const uint32_t workgroup[] = {index % columns, index / columns % rows, index / columns / rows};
    memcpy(whereabouts.workgroup, workgroup, sizeof whereabouts.workgroup);
    launch->lds = memory_fresh_local(LOCAL_LDS, packet->group_segment_size);
    launch->scratch = memory_fresh_local(LOCAL_SCRATCH, count * LANES * launch->lane_scratch_bytes);
    launch->last_at = 0;
    launch->tally = memset(tallies, 0, sizeof *tallies * LAUNCH_PARTS);
    launch->tally->counts.waves = count;
    counts_begin_workgroup();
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
        const uint32_t trips = count_stretch(launch->tally, waves, count);
        const bool begins_tail = launch->last_at && launch->tally == &tallies[BODY];
        if (begins_tail || !is_running)
            counts_end_part(launch->tally, trips);
        if (begins_tail) {
            launch->tally = &tallies[TAIL];
            launch->tally->counts.waves = count;
        }
    }
}

// Where a launch is sampled, every workgroup runs the tail that only one of those which arrive together would.
static void count_workgroup(const Launch *launch, const Tally tallies[LAUNCH_PARTS], double weight, LaunchCounts *out) {
    counts_add_workgroup(out, BODY, &tallies[BODY], weight);
    if (tallies[TAIL].counts.waves) {
        counts_add_workgroup(out, TAIL, &tallies[TAIL], weight);
        out->tails += launch->stores_nothing ? weight / launch->arrivers : weight;
    }
    out->workgroups_run++;
}

static void run_whole(Launch *launch, const hsa_kernel_dispatch_packet_t *packet, LaunchCounts *out) {
    static Tally tallies[LAUNCH_PARTS];
    for (uint64_t index = 0; index < out->workgroups; index++) {
        run_workgroup(launch, packet, index, tallies);
        count_workgroup(launch, tallies, 1, out);
    }
}

// The first and last workgroups are often unlike the rest, and stand for themselves. The others are taken by the golden
// ratio, which spreads them evenly however soon it stops, and falls in step with no grid.
static void run_sample(Launch *launch, const hsa_kernel_dispatch_packet_t *packet, LaunchCounts *out) {
    enum { ENOUGH_WORK = 1 << 20, LEAST_TAKEN = 8, TOO_MUCH_WORK = 40 << 20 };
    Tally(*tallies)[LAUNCH_PARTS] = allocated(calloc(settings()->sample, sizeof *tallies));
    const uint64_t between = out->workgroups - 2;
    uint64_t taken = 0, work = 0;
    for (uint64_t index = 0; index < out->workgroups; index += out->workgroups - 1) {
        run_workgroup(launch, packet, index, tallies[0]);
        count_workgroup(launch, tallies[0], 1, out);
    }
    for (; taken < MIN(settings()->sample, between) && work < (taken < LEAST_TAKEN ? TOO_MUCH_WORK : ENOUGH_WORK);
         taken++) {
        const double place = fmod(0.5 + 0.6180339887 * (double)taken, 1);
        run_workgroup(launch, packet, 1 + (uint64_t)(place * (double)between), tallies[taken]);
        work += busyness(&tallies[taken][BODY].counts) + busyness(&tallies[taken][TAIL].counts);
    }
    for (uint64_t i = 0; i < taken; i++) { // each stands for a whole number, so that small counts are not rounded
        const uint64_t weight = (i + 1) * between / taken - i * between / taken;
        count_workgroup(launch, tallies[i], (double)weight, out);
    }
    free(tallies);
}

// While sampling, a launch is not run if one like it has been since the host last sent anything, as in an earlier
// layer.
static LaunchCounts *remembered(uint64_t hash) {
    static struct {
        uint64_t hash, uploads;
        LaunchCounts counts;
    } known[256];
    static size_t next;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].hash == hash && known[i].uploads == memory_uploads())
            return &known[i].counts;
    next = (next + 1) % COUNT_OF(known);
    known[next].hash = hash;
    known[next].uploads = memory_uploads();
    return memset(&known[next].counts, 0, sizeof known[next].counts);
}

static void run_and_count(Launch *launch, const hsa_kernel_dispatch_packet_t *packet, const char *name) {
    static LaunchCounts fresh;
    const Descriptor *descriptor = descriptor_of(launch->card, packet);
    const uint64_t grid[] = {DIVIDE_UP(packet->grid_size_x, packet->workgroup_size_x),
                             DIVIDE_UP(packet->grid_size_y, packet->workgroup_size_y),
                             DIVIDE_UP(packet->grid_size_z, packet->workgroup_size_z)};
    static Buffers buffers;
    buffers = (Buffers){0};
    LaunchCounts *counts = memset(&fresh, 0, sizeof fresh);
    if (memory_is_sampling() && !dispatch_is_copy(launch->card, packet) && descriptor->argument_bytes) {
        const void *arguments =
            memory_real_bytes(launch->card, (uintptr_t)packet->kernarg_address, descriptor->argument_bytes);
        const uint64_t hash = counts_hash_arguments(arguments, descriptor->argument_bytes, &buffers);
        counts = remembered(hash ^ packet->kernel_object * (grid[0] << 40 ^ grid[1] << 20 ^ grid[2]));
        launch->buffers = &buffers;
    }
    if (!counts->workgroups) {
        *counts = (LaunchCounts){grid[0] * grid[1] * grid[2], .waves_a_workgroup = waves_a_workgroup(packet),
                                 launch->vgprs, (int)packet->group_segment_size};
        launch->arrivals = allocated(calloc(counts->workgroups + settings()->sample + 1, sizeof *launch->arrivals));
        const bool is_small = counts->workgroups <= MIN(settings()->sample, 8) + 2;
        (launch->stores_nothing && !is_small ? run_sample : run_whole)(launch, packet, counts);
        free(launch->arrivals);
    }
    if (settings()->counts && counts->workgroups)
        counts_write(settings()->counts, name, launch->card, counts, &buffers);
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
    run_and_count(&launch, packet, name);
    whereabouts.kernel = NULL;
}
