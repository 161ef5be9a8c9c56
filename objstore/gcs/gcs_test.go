package gcs

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/auth"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
)

type fixedToken string

func (f fixedToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: string(f)}, nil
}

func TestRefusedTokenIsReplaced(t *testing.T) {
	var logins, accepted atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer ", accepted.Load()) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	a, err := address.Parse(testserver.UseGCS(t, server.URL))
	if err != nil {
		t.Fatal(err)
	}
	p, err := newProvider(t.Context(), func() (*auth.Credentials, error) {
		return auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: fixedToken(fmt.Sprint(logins.Add(1)))}), nil
	})
	if err != nil {
		t.Fatal(err)
	}
	raw, err := p.open(t.Context(), a, p.Close)
	if err != nil {
		t.Fatal(err)
	}
	s := objstore.NewClient(raw, objstore.ClientOptions{})
	defer s.Close()
	for want := int64(1); want <= 2; want++ {
		accepted.Store(want)
		if err := s.Delete(t.Context(), []string{"a"}); err != nil || logins.Load() != want {
			t.Fatalf("got %v after %d logins, want %d", err, logins.Load(), want)
		}
	}
}
