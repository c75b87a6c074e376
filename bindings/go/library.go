package heron

// #include <stdlib.h>
// #include <heron.h>
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// The kinds of error, for errors.Is. An error's own message names its cause.
var (
	ErrClosed      = errors.New("heron: the model was closed")
	ErrInvalid     = errors.New("heron: invalid argument")
	ErrBadFile     = errors.New("heron: damaged model")
	ErrUnsupported = errors.New("heron: not supported")
	ErrUnavailable = errors.New("heron: backend not available")
	ErrLimit       = errors.New("heron: past a limit")
	ErrContextFull = errors.New("heron: the prompt does not fit the context")
	ErrIO          = errors.New("heron: cannot read or write")
	ErrMemory      = errors.New("heron: out of memory")
	ErrDevice      = errors.New("heron: the device failed")
)

var errorKinds = map[C.heron_status]error{
	C.HERON_ERROR_CANCELLED:   ErrClosed, // a call whose context ended reports that instead
	C.HERON_ERROR_INVALID:     ErrInvalid,
	C.HERON_ERROR_BAD_FILE:    ErrBadFile,
	C.HERON_ERROR_UNSUPPORTED: ErrUnsupported,
	C.HERON_ERROR_UNAVAILABLE: ErrUnavailable,
	C.HERON_ERROR_LIMIT:       ErrLimit,
	C.HERON_ERROR_CONTEXT:     ErrContextFull,
	C.HERON_ERROR_IO:          ErrIO,
	C.HERON_ERROR_MEMORY:      ErrMemory,
	C.HERON_ERROR_DEVICE:      ErrDevice,
}

type libraryError struct {
	kind    error
	message string
}

func (e libraryError) Error() string { return "heron: " + e.message }
func (e libraryError) Unwrap() error { return e.kind }

func check(status C.heron_status, cause *C.heron_error) error {
	if status >= 0 {
		return nil
	}
	return libraryError{errorKinds[status], C.GoString(&cause.message[0])}
}

// Version is that of the library which is running.
func Version() string {
	return C.GoString(C.heron_version())
}

// arguments holds one call's arguments in C's memory, where they may point to each other.
type arguments struct {
	blocks []unsafe.Pointer
	err    error // of a value that C cannot be given
}

func (a *arguments) free() {
	for _, block := range a.blocks {
		C.free(block)
	}
}

// text is for a string whose length is passed too.
func (a *arguments) text(s string) *C.char {
	copied := C.CString(s)
	a.blocks = append(a.blocks, unsafe.Pointer(copied))
	return copied
}

// name is for a string that ends at its first NUL.
func (a *arguments) name(s string) *C.char {
	if strings.Contains(s, "\x00") {
		a.err = libraryError{ErrInvalid, fmt.Sprintf("%q may not hold a NUL", s)}
	}
	return a.text(s)
}

func (a *arguments) optionalName(s string) *C.char {
	if s == "" {
		return nil
	}
	return a.name(s)
}

// array returns count zeroed elements.
func array[T any](a *arguments, count int) []T {
	var element T
	block := C.CBytes(make([]byte, max(count, 1)*int(unsafe.Sizeof(element))))
	a.blocks = append(a.blocks, block)
	return unsafe.Slice((*T)(block), count)
}

// narrow saturates, so that a huge value is not taken for a small one.
func narrow(n int) C.int32_t {
	return C.int32_t(min(max(n, C.INT32_MIN), C.INT32_MAX))
}
