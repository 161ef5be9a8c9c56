// Package machine describes the computer that a benchmark runs on, and samples what
// the benchmark uses of it. A figure that the system does not offer is left zero.
package machine

import (
	"context"
	"runtime"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// Describe returns the hardware and system. Reports get published, so it leaves out
// the host's name and addresses.
func Describe(ctx context.Context) result.Machine {
	m := result.Machine{Cores: runtime.NumCPU(), OS: runtime.GOOS, Arch: runtime.GOARCH, Go: runtime.Version()}
	if cpus, err := cpu.InfoWithContext(ctx); err == nil && len(cpus) > 0 {
		m.CPU = strings.TrimSpace(cpus[0].ModelName)
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		m.MemoryBytes = int64(memory.Total)
	}
	if kernel, err := host.KernelVersionWithContext(ctx); err == nil {
		m.OS += " " + kernel
	}
	return m
}
