package machine

import (
	"context"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/net"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// A Sampler turns the system's counters into rates. It is for one goroutine, and a
// process should use one at a time, because they share the peak of its memory.
type Sampler struct {
	self      process.Process
	last      counters
	peak      int64 // of the samples
	exactPeak bool  // the kernel's own mark started with this sampler
}

// counters are running totals at one moment.
type counters struct {
	at                      time.Time
	process, busy, idle     float64 // CPU seconds
	received, sent          float64
	bytesRead, bytesWritten float64
	reads, writes           float64
}

// NewSampler starts the first interval.
func NewSampler(ctx context.Context) *Sampler {
	s := &Sampler{self: process.Process{Pid: int32(os.Getpid())}, exactPeak: resetPeakRSS()}
	s.Sample(ctx)
	return s
}

// Sample returns the usage since the previous call. The network's figures include
// loopback, where a local store's traffic is both sent and received.
func (s *Sampler) Sample(ctx context.Context) result.Usage {
	now := s.count(ctx)
	u := now.since(s.last)
	s.last = now
	if memory, err := s.self.MemoryInfoWithContext(ctx); err == nil {
		u.RSSBytes = float64(memory.RSS)
		s.peak = max(s.peak, int64(memory.RSS))
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		u.MemoryBytes = float64(memory.Used)
	}
	return u
}

// PeakRSS returns the most memory that was resident since NewSampler. On Linux that
// includes peaks between samples.
func (s *Sampler) PeakRSS() int64 {
	if s.exactPeak {
		return max(s.peak, peakRSS())
	}
	return s.peak
}

func (s *Sampler) count(ctx context.Context) counters {
	c := s.last // a counter that cannot be read stands still
	c.at = time.Now()
	if t, err := s.self.TimesWithContext(ctx); err == nil {
		c.process = t.User + t.System
	}
	if all, err := cpu.TimesWithContext(ctx, false); err == nil && len(all) > 0 {
		t := all[0]
		c.busy, c.idle = t.User+t.Nice+t.System+t.Irq+t.Softirq+t.Steal, t.Idle+t.Iowait
	}
	if all, err := net.IOCountersWithContext(ctx, false); err == nil && len(all) > 0 {
		c.received, c.sent = float64(all[0].BytesRecv), float64(all[0].BytesSent)
	}
	if disks, err := disk.IOCountersWithContext(ctx); err == nil {
		c.bytesRead, c.bytesWritten, c.reads, c.writes = 0, 0, 0, 0
		for name, d := range disks {
			if wholeDisk(name) {
				c.bytesRead += float64(d.ReadBytes)
				c.bytesWritten += float64(d.WriteBytes)
				c.reads += float64(d.ReadCount)
				c.writes += float64(d.WriteCount)
			}
		}
	}
	return c
}

func (c counters) since(old counters) result.Usage {
	seconds := c.at.Sub(old.at).Seconds()
	return result.Usage{
		ProcessCores:  per(c.process-old.process, seconds),
		CPUPercent:    100 * per(c.busy-old.busy, c.busy-old.busy+max(c.idle-old.idle, 0)),
		ReceiveRate:   per(c.received-old.received, seconds),
		SendRate:      per(c.sent-old.sent, seconds),
		DiskReadRate:  per(c.bytesRead-old.bytesRead, seconds),
		DiskWriteRate: per(c.bytesWritten-old.bytesWritten, seconds),
		DiskReads:     per(c.reads-old.reads, seconds),
		DiskWrites:    per(c.writes-old.writes, seconds),
	}
}

// per is zero for a counter that went backwards, as when a device is removed.
func per(growth, span float64) float64 {
	if growth <= 0 || span <= 0 {
		return 0
	}
	return growth / span
}
