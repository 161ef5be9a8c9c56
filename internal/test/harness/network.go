package harness

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// NetworkDelay is how long bytes take from one host to another, unless a test says otherwise.
const NetworkDelay = 100 * time.Microsecond

var errRefused = errors.New("connection refused")

// A Way is the state of one direction between two hosts.
type Way struct {
	Delay   time.Duration // beyond NetworkDelay
	Dropped bool          // nothing arrives until that ends, as TCP keeps trying
	Refused bool          // new connections are rejected
}

// A Network joins hosts by connections that behave as TCP's do, in simulated time.
type Network struct {
	mu        sync.Mutex
	changed   kv.Signal
	ways      map[[2]string]Way
	listeners map[string]*listener
	conns     map[*conn]bool
}

// NewNetwork returns one on which every way is clear.
func NewNetwork() *Network {
	return &Network{ways: map[[2]string]Way{}, listeners: map[string]*listener{}, conns: map[*conn]bool{}}
}

func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changed.Notify()
}

// Set changes the way from one host to another. An empty name stands for every host.
func (n *Network) Set(from, to string, way Way) {
	n.change(func() { n.ways[[2]string{from, to}] = way })
}

// Isolate sets every way to and from a host.
func (n *Network) Isolate(host string, way Way) {
	n.Set(host, "", way)
	n.Set("", host, way)
}

// Heal clears every way.
func (n *Network) Heal() { n.change(func() { clear(n.ways) }) }

func (n *Network) way(from, to string) (sum Way) {
	for _, key := range [][2]string{{from, to}, {from, ""}, {"", to}} {
		way := n.ways[key]
		sum = Way{sum.Delay + way.Delay, sum.Dropped || way.Dropped, sum.Refused || way.Refused}
	}
	return sum
}

// Reset breaks a host's connections, and loses what was on its way over them.
func (n *Network) Reset(host string) {
	n.change(func() {
		for c := range n.conns {
			if c.host == host || c.peer.host == host {
				c.inbox, c.closed = nil, true
				c.arrived.Notify()
			}
		}
	})
}

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) + ":7070" }

type listener struct {
	address
	network *Network
	backlog chan *conn
	closed  chan struct{}
}

// Listen returns the listener of a host.
func (n *Network) Listen(host string) net.Listener {
	l := &listener{address: address(host), network: n, backlog: make(chan *conn, 64), closed: make(chan struct{})}
	n.change(func() { n.listeners[host] = l })
	return l
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.network.change(func() {
		if host := string(l.address); l.network.listeners[host] == l {
			delete(l.network.listeners, host)
		}
		select {
		case <-l.closed:
		default:
			close(l.closed)
		}
	})
	return nil
}

// Dialer returns the function with which a host connects to others.
func (n *Network) Dialer(from string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, target string) (net.Conn, error) {
		to, _, err := net.SplitHostPort(target)
		for err == nil {
			n.mu.Lock()
			changed, out, back := n.changed.Next(), n.way(from, to), n.way(to, from)
			n.mu.Unlock()
			if out.Dropped || back.Dropped {
				err = kv.Sleep(ctx, time.Hour, changed)
			} else if err = kv.Sleep(ctx, 2*NetworkDelay+out.Delay+back.Delay, nil); err == nil {
				return n.connect(from, to)
			}
		}
		return nil, err
	}
}

func (n *Network) connect(from, to string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[to]
	if l == nil || n.way(from, to).Refused || len(l.backlog) == cap(l.backlog) {
		return nil, errRefused
	}
	near, far := &conn{network: n, host: from}, &conn{network: n, host: to}
	near.peer, far.peer = far, near
	n.conns[near], n.conns[far] = true, true
	l.backlog <- far
	return near, nil
}

// A packet without data ends the stream.
type packet struct {
	data []byte
	due  time.Time
}

// A conn is guarded by its network's lock.
type conn struct {
	network  *Network
	host     string
	peer     *conn
	inbox    []packet
	arrived  kv.Signal
	deadline time.Time
	closed   bool
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		c.network.mu.Lock()
		arrived, changed := c.arrived.Next(), c.network.changed.Next()
		n, wait, err := c.take(p)
		c.network.mu.Unlock()
		if n > 0 || err != nil {
			return n, err
		}
		timer := time.NewTimer(wait)
		select {
		case <-arrived:
		case <-changed:
		case <-timer.C:
		}
		timer.Stop()
	}
}

// take reads what has arrived, or else says how long to wait.
func (c *conn) take(p []byte) (n int, wait time.Duration, err error) {
	if wait = time.Hour; !c.deadline.IsZero() {
		wait = time.Until(c.deadline)
	}
	switch {
	case c.closed:
		return 0, 0, net.ErrClosed
	case wait <= 0:
		return 0, 0, os.ErrDeadlineExceeded
	case len(c.inbox) == 0 || c.network.way(c.peer.host, c.host).Dropped:
		return 0, wait, nil
	}
	head := &c.inbox[0]
	if early := time.Until(head.due); early > 0 {
		return 0, min(wait, early), nil
	} else if head.data == nil {
		return 0, 0, io.EOF
	}
	n = copy(p, head.data)
	if head.data = head.data[n:]; len(head.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, 0, nil
}

func (c *conn) post(data []byte) {
	due := time.Now().Add(NetworkDelay + c.network.way(c.host, c.peer.host).Delay)
	c.peer.inbox = append(c.peer.inbox, packet{data, due})
	c.peer.arrived.Notify()
}

func (c *conn) Write(p []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.closed {
		return 0, net.ErrClosed
	}
	c.post(bytes.Clone(p))
	return len(p), nil
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.post(nil)
	c.closed = true
	c.arrived.Notify()
	delete(c.network.conns, c)
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deadline = t
	return nil
}

func (c *conn) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*conn) SetWriteDeadline(time.Time) error { return nil } // a write never waits
func (c *conn) LocalAddr() net.Addr            { return address(c.host) }
func (c *conn) RemoteAddr() net.Addr           { return address(c.peer.host) }
