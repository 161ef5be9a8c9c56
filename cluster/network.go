package cluster

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// protocol changes only if nodes of two releases cannot work together.
	protocol = "slatekv-node/1"
	// handshakeTime bounds the opening of a link, and maxLinks how many may arrive.
	handshakeTime = 5 * time.Second
	maxLinks      = 1024
)

var errImpostor = errors.New("another process answers at that address")

// A network makes links over TLS. The process has a key of its own, which it never stores, and
// is known by the key's hash. No authority signs it: the manifest says which keys belong.
type network struct {
	self     manifest.Node
	config   *tls.Config
	listener net.Listener // nil for a guest
	dial     func(ctx context.Context, address string) (net.Conn, error)
}

func newNetwork(listener net.Listener, o *Options) (*network, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		return nil, err
	}
	n := &network{self: manifest.Node{ID: idOf(public)}, listener: listener, dial: o.Dial, config: &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		MinVersion:   tls.VersionTLS13, NextProtos: []string{protocol}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		// TLS still makes each end prove that it holds the key in its certificate.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
	}}
	if n.dial == nil {
		n.dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	if listener != nil {
		n.self.Address, err = advertised(listener.Addr(), o.Advertise, net.InterfaceAddrs)
	}
	return n, err
}

func idOf(key ed25519.PublicKey) manifest.NodeID {
	hash := sha256.Sum256(key)
	return manifest.NodeID(hash[:])
}

func (n *network) Self() manifest.Node { return n.self }

// shake opens a TLS connection, and returns who is at its other end.
func shake(ctx context.Context, conn *tls.Conn) (manifest.NodeID, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTime)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return manifest.NodeID{}, err
	}
	key, ok := conn.ConnectionState().PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	if !ok {
		return manifest.NodeID{}, errImpostor
	}
	return idOf(key), nil
}

func (n *network) Dial(ctx context.Context, to manifest.Node) (node.Link, error) {
	brief, cancel := context.WithTimeout(ctx, node.Silence)
	defer cancel()
	raw, err := n.dial(brief, to.Address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(impatient{raw}, n.config)
	id, err := shake(ctx, conn)
	if err == nil && id != to.ID {
		err = errImpostor
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return newLink(conn), nil
}

func (n *network) Serve(ctx context.Context, accept func(context.Context, node.Link, manifest.NodeID)) {
	if n.listener == nil {
		return
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		<-ctx.Done()
		_ = n.listener.Close()
	})
	for room := semaphore.NewWeighted(maxLinks); room.Acquire(ctx, 1) == nil; {
		raw, err := n.listener.Accept()
		if err != nil { // such as a lack of file descriptors, which passes
			room.Release(1)
			_ = kv.Sleep(ctx, node.Silence/10, nil)
			continue
		}
		serving.Go(func() {
			defer room.Release(1)
			defer raw.Close()
			conn := tls.Server(impatient{raw}, n.config)
			if id, err := shake(ctx, conn); err == nil {
				l := newLink(conn)
				defer l.Close()
				defer context.AfterFunc(ctx, l.Close)()
				accept(ctx, l, id)
			}
		})
	}
}

// An impatient connection fails a read that gets no byte for a while. So a large message
// on a thin link is not mistaken for silence.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(node.Silence)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
