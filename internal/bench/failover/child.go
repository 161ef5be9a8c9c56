package failover

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"io"
	"os/exec"
)

// A child is a node's process, as the benchmark sees it. Failover.mu guards last and killed.
type child struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	loads  *gob.Encoder
	stderr bytes.Buffer
	exited chan struct{}

	last   report
	killed bool
}

// spawn starts a node, whose reports go to take.
func spawn(command []string, take func(*child, report), exit func(*child, error)) (*child, error) {
	c := &child{cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	c.cmd.Stderr = &c.stderr
	output, err := c.cmd.StdoutPipe()
	if err == nil {
		c.input, err = c.cmd.StdinPipe() // the child ends when this does
	}
	if err == nil {
		err = c.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a node: %w", err)
	}
	c.loads = gob.NewEncoder(c.input)
	go func() {
		defer close(c.exited)
		for reports := gob.NewDecoder(output); ; {
			var r report
			if reports.Decode(&r) != nil {
				break
			}
			take(c, r)
		}
		if err := c.cmd.Wait(); err != nil {
			exit(c, fmt.Errorf("a node ended with %w: %s", err, bytes.TrimSpace(c.stderr.Bytes())))
		}
	}()
	return c, nil
}
