//go:build !(linux && amd64)

package rocm

import "errors"

var errPlatform = errors.New("rocm: heron's backend needs linux/amd64")

// ROCmAvailable is false on this platform.
func ROCmAvailable() bool { return false }

// GetVRAMInfo fails on this platform.
func GetVRAMInfo() (VRAMInfo, error) { return VRAMInfo{}, errPlatform }

// DiscoverModels fails on this platform.
func DiscoverModels(string) ([]ModelInfo, error) { return nil, errPlatform }
