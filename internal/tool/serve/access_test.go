package serve

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"strings"
	"testing"

	"connectrpc.com/connect"

	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

const token, otherToken = "the-first-long-token", "the-second-long-token"

// NewAccess binds nothing, so these addresses are only text.
func TestOnlyLoopbackGoesWithoutCredentialsAndTLS(t *testing.T) {
	cert, key := testserver.Certificate(t)
	for _, c := range []struct {
		Credentials
		loopback, elsewhere string // what the error says, if there is one
	}{
		{Credentials{}, "", "a token"},
		{Credentials{CertFile: cert, KeyFile: key}, "", "a token"},
		{Credentials{Tokens: token}, "", "--tls-cert"},
		{Credentials{ClientCAFile: cert}, "--tls-cert", "--tls-cert"},
		{Credentials{Tokens: token, CertFile: cert}, "--tls-key", "--tls-key"},
		{Credentials{Tokens: "hunter2", CertFile: cert, KeyFile: key}, "16 characters", "16 characters"},
		{Credentials{ClientCAFile: key, CertFile: cert, KeyFile: key}, "no certificate", "no certificate"},
		{Credentials{Tokens: token, CertFile: cert, KeyFile: key}, "", ""},
		{Credentials{ClientCAFile: cert, CertFile: cert, KeyFile: key}, "", ""},
	} {
		for address, want := range map[string]string{
			"127.0.0.1:1": c.loopback, "[::1]:1": c.loopback, "localhost:1": c.loopback,
			":1": c.elsewhere, "0.0.0.0:1": c.elsewhere, "[::]:1": c.elsewhere, "192.0.2.1:1": c.elsewhere, "localhost.example:1": c.elsewhere,
		} {
			_, err := NewAccess(address, c.Credentials)
			if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
				t.Errorf("%s with %+v: got %v, want %q", address, c.Credentials, err, want)
			}
		}
	}
}

func TestAWebPageCannotUseTheServer(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.write("", put("k", "v"))
		for _, headers := range [][]string{
			{"Origin", "https://page.example"}, {"Origin", "null"}, {"Origin", "http://localhost"}, {"Referer", "https://page.example/"},
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "same-origin"},
			{"Host", "rebound.example:7480"}, {"Host", "127.0.0.1.example"}, {"Host", "0.0.0.0:7480"},
		} {
			for _, method := range []string{"GET", "PUT", "DELETE", "OPTIONS"} {
				n.answers(http.StatusForbidden, method, "/kv/k", "", headers...)
			}
			n.answers(http.StatusForbidden, "GET", "/metrics", "", headers...)
			n.answers(http.StatusForbidden, "POST", api.KVScanProcedure, "{}", append(headers, "Content-Type", "application/json")...)
		}
		// These are an address that was typed, Node's fetch, and loopback's other names.
		for _, headers := range [][]string{{"Sec-Fetch-Site", "none"}, {"Sec-Fetch-Mode", "cors"}, {"Host", "[::1]:7480"}, {"Host", "127.0.0.1"}} {
			n.answers(http.StatusOK, "GET", "/kv/k", "", headers...)
		}
		n.shows("k=v")
	})
}

func TestATokenGuardsAllButTheProbes(t *testing.T) {
	access, err := NewAccess("127.0.0.1:0", Credentials{Tokens: token + "\r\n" + otherToken + "\n"})
	if err != nil {
		t.Fatal(err)
	}
	story(t, Options{Access: access}, func(n *node) {
		for _, wrong := range []string{"", "Bearer", "Bearer " + token + "x", "Bearer " + token[1:], "Basic " + token, token} {
			text, _ := n.answers(http.StatusUnauthorized, "PUT", "/kv/k", "", "Authorization", wrong)
			n.Expect(!strings.Contains(text, token[1:]), "%q repeats the token", text)
		}
		n.answers(http.StatusUnauthorized, "GET", "/metrics", "")
		n.refused(Failure(n.grpc.Scan(n.Ctx, &api.ScanRequest{})), connect.CodeUnauthenticated, "Bearer")
		n.refused(Failure(n.transact(n.Ctx).try(begin(""))), connect.CodeUnauthenticated)
		n.answers(http.StatusNotFound, "GET", "/kv/k", "", "Authorization", "Bearer "+token)
		n.answers(http.StatusNotFound, "GET", "/kv/k", "", "Authorization", "bearer "+otherToken, "Host", "behind-a-proxy.example")
		n.answers(http.StatusOK, "GET", "/healthz", "")
		n.answers(http.StatusOK, "GET", "/readyz", "")
	})
}

func TestClientCertificatesGuardAllButTheProbes(t *testing.T) {
	w := NewWorld(t, objstore.NewMemory())
	pair := func(cert, key string) *tls.Certificate {
		loaded, err := tls.LoadX509KeyPair(cert, key)
		w.OK(err)
		return &loaded
	}
	cert, key := testserver.Certificate(t)
	access, err := NewAccess("127.0.0.1:0", Credentials{CertFile: cert, KeyFile: key, ClientCAFile: cert})
	w.OK(err)
	listener, err := access.Listen()
	w.OK(err)
	ctx, stop := context.WithCancel(w.Ctx)
	s := New(w.OpenDB("app"), Options{Access: access, Logger: Quiet})
	stopped := Start(func() error { return s.Serve(ctx, listener) })

	url, roots := "https://"+listener.Addr().String(), x509.NewCertPool()
	roots.AddCert(pair(cert, key).Leaf)
	scan := func(own *tls.Certificate) (probe, call error) {
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{
			RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil },
		}}
		defer transport.CloseIdleConnections()
		client := &http.Client{Transport: transport}
		reply, probe := client.Get(url + "/readyz")
		if probe == nil {
			w.Expect(reply.StatusCode == http.StatusOK && reply.ProtoMajor == 2, "got %v", reply)
			probe = reply.Body.Close()
		}
		return probe, Failure(api.NewKVClient(client, url, connect.WithGRPC()).Scan(w.Ctx, &api.ScanRequest{}))
	}
	probe, call := scan(pair(cert, key))
	w.Expect(probe == nil && call == nil, "a known client gets %v and %v", probe, call)
	probe, call = scan(new(tls.Certificate))
	w.Expect(probe == nil && connect.CodeOf(call) == connect.CodeUnauthenticated, "a client without a certificate gets %v and %v", probe, call)
	_, call = scan(pair(testserver.Certificate(t)))
	w.Expect(call != nil, "a stranger's certificate was accepted")
	stop()
	w.OK(stopped())
}

func TestARenewedCertificateIsServedWithoutARestart(t *testing.T) {
	cert, key := testserver.Certificate(t)
	newCert, newKey := testserver.Certificate(t)
	Story(t, func(w *World) {
		config, err := Credentials{CertFile: cert, KeyFile: key}.tlsConfig()
		w.OK(err)
		served := func() *x509.Certificate {
			Pass(certificateAge)
			c, err := config.GetCertificate(nil)
			w.OK(err)
			return c.Leaf
		}
		old := served()
		w.OK(os.Rename(newCert, cert))
		w.Expect(served().Equal(old), "half of a renewal was served")
		w.OK(os.Rename(newKey, key))
		w.Expect(!served().Equal(old), "the old certificate is still served")
	})
}
