//go:build !unix

package failover

import "os"

// This system cannot freeze a process, so that part is left out.
var freezeSignal, thawSignal os.Signal
