package heron

// #include <heron.h>
import "C"

import "errors"

// A Backend is a kind of device.
type Backend string

const (
	Auto Backend = "" // the best GPU, or the CPU if the machine has none
	ROCm Backend = "rocm"
	CUDA Backend = "cuda"
	CPU  Backend = "cpu"
)

// Backends lists those that the library has, available or not.
func Backends() []Backend {
	var backends []Backend
	for {
		name := C.heron_backend_name(C.size_t(len(backends)))
		if name == nil {
			return backends
		}
		backends = append(backends, Backend(C.GoString(name)))
	}
}

// Name is "rocm", "cuda" or "cpu".
func (b Backend) Name() string {
	return string(b)
}

// Available reports whether the backend can run on this machine.
func (b Backend) Available() bool {
	return b.Check() == nil
}

// Check says why the backend is not available, or returns nil.
func (b Backend) Check() error {
	var args arguments
	defer args.free()
	name := args.optionalName(b.Name())
	if args.err != nil {
		return args.err
	}
	var cause C.heron_error
	return check(C.heron_backend_check(name, &cause), &cause)
}

// LoadModel loads a model on this backend.
func (b Backend) LoadModel(path string, options ...LoadOption) (*Model, error) {
	return LoadModel(path, append([]LoadOption{WithBackend(b)}, options...)...)
}

// VRAMInfo is a device's memory in bytes. Other programs' use counts too.
type VRAMInfo struct {
	Total, Used, Free uint64
}

// Memory is that of the device which a model would be loaded on.
func (b Backend) Memory() (VRAMInfo, error) {
	var args arguments
	defer args.free()
	name := args.optionalName(b.Name())
	if args.err != nil {
		return VRAMInfo{}, args.err
	}
	var cause C.heron_error
	memory := C.heron_memory{size: C.sizeof_heron_memory}
	err := check(C.heron_backend_memory(name, &memory, &cause), &cause)
	total, free := uint64(memory.total_bytes), uint64(memory.free_bytes)
	return VRAMInfo{Total: total, Used: total - free, Free: free}, err
}

// GetVRAMInfo is the memory of the best GPU. It fails where none is available.
func GetVRAMInfo() (VRAMInfo, error) {
	amd, nvidia := ROCm.Check(), CUDA.Check()
	if amd != nil && nvidia != nil {
		return VRAMInfo{}, errors.Join(amd, nvidia)
	}
	return Auto.Memory()
}
