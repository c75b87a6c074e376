package heron

// #include <heron.h>
import "C"

import "unsafe"

// ModelInfo describes a model.
type ModelInfo struct {
	Path          string
	Name          string
	Architecture  string // as GGUF names it: "llama", "qwen35"
	Quantisation  string // "Q4_K_M", "BF16"
	Parameters    string // "135M", "8B"
	FileSize      int64  // of all the files that hold weights
	ContextLen    int    // that it was trained for
	VocabSize     int
	NumLayers     int
	HiddenSize    int
	QuantBits     int     // nominal: 4 for every Q4 type, 16 for F16 and BF16
	QuantGroup    int     // nominal: 16 for Q2, 64 for Q6, 0 for floats, and otherwise 32
	BitsPerWeight float64 // the true mean
	Pooling       string  // "last" or "mean" if Embed works with it, and otherwise "none"

	Loaded Placement // zero for a model that is not loaded
}

// Placement is how a model was loaded.
type Placement struct {
	Device                                        string // for people
	ContextLen, ParallelSlots, GPULayers, Threads int
	GPUBytes, HostBytes                           uint64 // reserved at load
}

func modelInfo(path string, info *C.heron_model_info) ModelInfo {
	return ModelInfo{
		Path:          path,
		Name:          C.GoString(&info.name[0]),
		Architecture:  C.GoString(&info.architecture[0]),
		Quantisation:  C.GoString(&info.quantization[0]),
		Parameters:    C.GoString(&info.size_label[0]),
		FileSize:      int64(info.file_bytes),
		ContextLen:    int(info.trained_context),
		VocabSize:     int(info.vocab_size),
		NumLayers:     int(info.layers),
		HiddenSize:    int(info.hidden_size),
		QuantBits:     int(info.quant_bits),
		QuantGroup:    int(info.quant_group),
		BitsPerWeight: float64(info.bits_per_weight),
		Pooling:       C.GoString(&info.pooling[0]),
		Loaded: Placement{
			Device:        C.GoString(&info.device[0]),
			ContextLen:    int(info.context_length),
			ParallelSlots: int(info.parallel_slots),
			GPULayers:     int(info.gpu_layers),
			Threads:       int(info.threads),
			GPUBytes:      uint64(info.gpu_bytes),
			HostBytes:     uint64(info.host_bytes),
		},
	}
}

// Inspect reads the headers of a GGUF file or a Hugging Face folder, and no weights.
func Inspect(path string) (ModelInfo, error) {
	var args arguments
	defer args.free()
	name := args.name(path)
	if args.err != nil {
		return ModelInfo{}, args.err
	}
	var cause C.heron_error
	info := C.heron_model_info{size: C.sizeof_heron_model_info}
	if err := check(C.heron_inspect(name, &info, &cause), &cause); err != nil {
		return ModelInfo{}, err
	}
	return modelInfo(path, &info), nil
}

// DiscoverModels describes the models that heron can run among dir itself, its *.gguf files and the folders directly
// in it, sorted by path. Anything else is skipped.
func DiscoverModels(dir string) ([]ModelInfo, error) {
	var args arguments
	defer args.free()
	name := args.name(dir)
	if args.err != nil {
		return nil, args.err
	}
	var cause C.heron_error
	var paths **C.char
	if err := check(C.heron_find_models(name, &paths, &cause), &cause); err != nil {
		return nil, err
	}
	defer C.heron_free(unsafe.Pointer(paths))
	var models []ModelInfo
	for path := paths; *path != nil; path = &unsafe.Slice(path, 2)[1] {
		if info, err := Inspect(C.GoString(*path)); err == nil {
			models = append(models, info)
		}
	}
	return models, nil
}
