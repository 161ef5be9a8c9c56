//go:build !linux && !darwin

package remote

func kernelCount(uintptr) (int64, bool) { return 0, false }
