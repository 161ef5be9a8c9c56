package machine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// resetPeakRSS restarts the kernel's high-water mark; see proc_pid_clear_refs(5).
func resetPeakRSS() bool {
	return os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) == nil
}

// peakRSS reads that mark, which gopsutil does not offer.
func peakRSS() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(line, &kib); err != nil {
		return 0
	}
	return kib << 10
}

// wholeDisk is false for partitions and for devices that are stacked on others,
// whose traffic would count twice.
func wholeDisk(name string) bool {
	_, err := os.Stat(filepath.Join("/sys/block", name, "device"))
	return err == nil
}
