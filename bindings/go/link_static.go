//go:build heron_static

// This is a file of its own because Go's build cache does not notice a tag that only changes a #cgo line.

package heron

// #cgo pkg-config: heron-static
import "C"
