package rocm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	inference "forge.lthn.ai/core/go-inference"
	"heron"
)

type backend struct{}

var _ inference.Backend = backend{}

func init() {
	inference.Register(backend{})
}

func (backend) Name() string    { return heron.ROCm.Name() }
func (backend) Available() bool { return heron.ROCm.Available() }

func (backend) LoadModel(path string, options ...inference.LoadOption) (inference.TextModel, error) {
	config := inference.ApplyLoadOpts(options)
	if config.AdapterPath != "" {
		return nil, fmt.Errorf("%w: the LoRA adapter %s; merge it into the model", heron.ErrUnsupported, config.AdapterPath)
	}
	loaded, err := heron.ROCm.LoadModel(path, heron.WithContextLen(max(config.ContextLen, 0)),
		heron.WithGPULayers(config.GPULayers), heron.WithParallelSlots(max(config.ParallelSlots, 0)))
	if err != nil {
		return nil, err
	}
	return model{loaded}, nil
}

// ROCmAvailable reports whether heron can use an AMD GPU here. heron.ROCm.Check says why not.
func ROCmAvailable() bool {
	return heron.ROCm.Available()
}

// GetVRAMInfo is the memory of the AMD GPU that models are loaded on.
func GetVRAMInfo() (VRAMInfo, error) {
	memory, err := heron.ROCm.Memory()
	return VRAMInfo(memory), err
}

// DiscoverModels lists the models in dir that heron can run. As in go-rocm, a missing folder has none.
func DiscoverModels(dir string) ([]ModelInfo, error) {
	dir = cmp.Or(dir, ".")
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	found, err := heron.DiscoverModels(dir)
	var models []ModelInfo
	for _, m := range found {
		models = append(models,
			ModelInfo{m.Path, m.Architecture, m.Name, m.Quantisation, m.Parameters, m.FileSize, uint32(m.ContextLen)})
	}
	return models, err
}
