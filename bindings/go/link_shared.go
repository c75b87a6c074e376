//go:build !heron_static

package heron

// #cgo pkg-config: heron
import "C"
