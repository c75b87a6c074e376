// Package rocm takes go-rocm's place. On linux/amd64, importing it registers heron as go-inference's "rocm" backend.
package rocm

// VRAMInfo is a GPU's memory in bytes.
type VRAMInfo struct {
	Total, Used, Free uint64
}

// ModelInfo is a model that DiscoverModels found.
type ModelInfo struct {
	Path         string
	Architecture string
	Name         string
	Quantisation string
	Parameters   string
	FileSize     int64
	ContextLen   uint32
}
