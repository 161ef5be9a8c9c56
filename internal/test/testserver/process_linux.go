package testserver

import (
	"os/exec"
	"syscall"
)

// dieWithParent stops a server whose test panicked or timed out.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
