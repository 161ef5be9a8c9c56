package gcs

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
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
	s := objstore.NewClient(p.open(a, p.Close), objstore.ClientOptions{})
	defer s.Close()
	for want := int64(1); want <= 2; want++ {
		accepted.Store(want)
		if err := s.Delete(t.Context(), []string{"a"}); err != nil || logins.Load() != want {
			t.Fatalf("got %v after %d logins, want %d", err, logins.Load(), want)
		}
	}
}

// The emulator would accept an upload without these.
func TestUploadCarriesItsChecksumAndItsConditionUnderTheNameOfTheFirstRelease(t *testing.T) {
	var sent string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sent = r.URL.String() + string(body)
		fmt.Fprint(w, `{"generation": "8"}`)
	}))
	defer server.Close()
	s, err := Open(t.Context(), testserver.UseGCS(t, server.URL)+"/more..")
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for parameter, cond := range map[string]objstore.Condition{"ifGenerationMatch=0&": {Absent: true}, "ifGenerationMatch=7&": {Match: "7"}} {
		if version, err := s.Put(t.Context(), "a", []byte("123456789"), cond); err != nil || version != "8" {
			t.Fatal(version, err)
		}
		for _, want := range []string{parameter, `"crc32c":"4waSgw=="`, `"cacheControl":"no-store"`, `"name":"more..__0x2f__a"`} {
			if !strings.Contains(sent, want) {
				t.Errorf("%s is not in %s", want, sent)
			}
		}
	}
}

func TestEndpointFollowsTheEnvironment(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	testserver.UseGCS(t, server.URL)
	for emulator, want := range map[string]string{
		"":                     "https://storage.googleapis.com/storage/v1/",
		"127.0.0.1:1":          "http://127.0.0.1:1/storage/v1/",
		"https://127.0.0.1:1/": "https://127.0.0.1:1/storage/v1/",
	} {
		t.Setenv("STORAGE_EMULATOR_HOST", emulator)
		if service, err := newService(t.Context(), server.Client()); err != nil || service.BasePath != want { // it sends nothing
			t.Errorf("%q gives %+v, %v", emulator, service, err)
		}
	}
}
