//go:build !linux

package machine

func resetPeakRSS() bool { return false }

func peakRSS() int64 { return 0 }

func wholeDisk(string) bool { return true }
