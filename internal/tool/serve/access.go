package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	minToken = 16
	// certificateAge is how long a certificate is used before its files are read again.
	certificateAge = time.Minute
)

// Credentials are what the operator gave to protect a server. Any may be empty.
type Credentials struct {
	Tokens            string // separated by white space; a client needs one of them
	CertFile, KeyFile string // the server's, in PEM
	ClientCAFile      string // the authorities, one of which must have signed a client's certificate
}

// Access decides who may use a server. A client must present every kind of credential that
// the server has. Without any, the server is for programs on its own machine.
type Access struct {
	address string
	tokens  [][sha256.Size]byte
	tls     *tls.Config // nil without TLS
}

// NewAccess checks that c is enough for address. It binds nothing, and resolves no name.
func NewAccess(address string, c Credentials) (*Access, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	if strings.EqualFold(host, "localhost") {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	a := &Access{address: address}
	for token := range strings.FieldsSeq(c.Tokens) {
		if len(token) < minToken {
			return nil, fmt.Errorf("a token needs at least %d characters; make one with: openssl rand -hex 32", minToken)
		}
		a.tokens = append(a.tokens, sha256.Sum256([]byte(token)))
	}
	switch {
	case !loopback(host) && len(a.tokens) == 0 && c.ClientCAFile == "":
		return nil, fmt.Errorf("other machines could reach %s, so it needs TLS, and a token (--token-file or SLATEKV_TOKEN) or client certificates (--client-ca)", address)
	case !loopback(host) && c.CertFile == "":
		return nil, fmt.Errorf("other machines could reach %s, so it needs TLS: pass --tls-cert and --tls-key", address)
	case c.CertFile == "" && c.KeyFile == "" && c.ClientCAFile == "":
		return a, nil
	case c.CertFile == "" || c.KeyFile == "":
		return nil, errors.New("TLS needs both --tls-cert and --tls-key")
	}
	if a.tls, err = c.tlsConfig(); err != nil {
		return nil, err
	}
	return a, nil
}

// Listen binds the address that was checked.
func (a *Access) Listen() (net.Listener, error) { return net.Listen("tcp", a.address) }

func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

func (c Credentials) tlsConfig() (*tls.Config, error) {
	first, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	own := &certificate{certFile: c.CertFile, keyFile: c.KeyFile, current: &first, read: time.Now()}
	config := &tls.Config{GetCertificate: own.get}
	if c.ClientCAFile == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(c.ClientCAFile)
	if err != nil {
		return nil, fmt.Errorf("--client-ca: %w", err)
	}
	// Probes carry no certificate, so it is admit that insists on one.
	config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--client-ca: %s holds no certificate in PEM", c.ClientCAFile)
	}
	return config, nil
}

// A certificate follows its files, so that renewing it needs no restart.
type certificate struct {
	certFile, keyFile string

	mu      sync.Mutex
	current *tls.Certificate
	read    time.Time
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) >= certificateAge {
		c.read = time.Now()
		// Halfway through a renewal the files do not match, and the old pair goes on.
		if renewed, err := tls.LoadX509KeyPair(c.certFile, c.keyFile); err == nil {
			c.current = &renewed
		}
	}
	return c.current, nil
}

// admit says why r may not use the server, if it may not.
func (a *Access) admit(r *http.Request) error {
	needsCertificate := a.tls != nil && a.tls.ClientCAs != nil
	switch {
	case fromPage(r.Header):
		return fmt.Errorf("%w: web pages may not use this server", errForbidden)
	case needsCertificate && (r.TLS == nil || len(r.TLS.VerifiedChains) == 0):
		return fmt.Errorf("%w: present a client certificate", errUnauthenticated)
	case len(a.tokens) > 0 && !a.knows(r.Header.Get("Authorization")):
		return fmt.Errorf(`%w: send the server's token in the header "Authorization: Bearer TOKEN"`, errUnauthenticated)
	case len(a.tokens) == 0 && !loopback((&url.URL{Host: r.Host}).Hostname()) && !needsCertificate:
		// A page can make its own name resolve to loopback, but cannot change the Host it sends.
		return fmt.Errorf("%w: without a token, the server answers only as localhost or a loopback address", errForbidden)
	}
	return nil
}

// fromPage reports whether a browser sent the request for a page. Browsers set these headers,
// and pages cannot forge them. The site is "none" for an address that the user typed.
func fromPage(h http.Header) bool {
	site := h.Get("Sec-Fetch-Site")
	return h["Origin"] != nil || h["Referer"] != nil || site != "" && site != "none"
}

// knows compares hashes, so that its time tells nothing of a token, not even its length.
func (a *Access) knows(authorization string) bool {
	scheme, token, _ := strings.Cut(authorization, " ")
	offered, matches := sha256.Sum256([]byte(token)), 0
	for _, known := range a.tokens {
		matches |= subtle.ConstantTimeCompare(offered[:], known[:])
	}
	return matches == 1 && strings.EqualFold(scheme, "Bearer")
}
