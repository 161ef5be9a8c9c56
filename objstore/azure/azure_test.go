package azure

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
)

// A slowCredential always gives the same token, as a cache does, once it is let go.
type slowCredential struct {
	token int64
	letGo chan struct{}
}

func (c slowCredential) GetToken(ctx context.Context, _ policy.TokenRequestOptions) (azcore.AccessToken, error) {
	select {
	case <-c.letGo:
		return azcore.AccessToken{Token: fmt.Sprint(c.token), ExpiresOn: time.Now().Add(time.Hour)}, nil
	case <-ctx.Done():
		return azcore.AccessToken{}, ctx.Err()
	}
}

func TestSlowLoginServesALaterRequestAndARefusedTokenIsReplaced(t *testing.T) {
	var logins, accepted atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == fmt.Sprint("Bearer ", accepted.Load()) {
			w.WriteHeader(http.StatusAccepted)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	a, err := address.Parse(testserver.UseAzure(t, server.URL), "endpoint")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("AZURE_STORAGE_KEY", "")
	letGo := make(chan struct{})
	p, err := connect(a.Params, server.Client().Transport.(*http.Transport).Clone(), func() (azcore.TokenCredential, error) {
		return slowCredential{logins.Add(1), letGo}, nil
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

	hasty, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if s.Delete(hasty, []string{"a"}) == nil {
		t.Fatal("a request succeeded before the login")
	}
	close(letGo)
	for want := int64(1); want <= 2; want++ {
		accepted.Store(want)
		if err := s.Delete(t.Context(), []string{"a"}); err != nil || logins.Load() != want {
			t.Fatalf("got %v after %d logins, want %d", err, logins.Load(), want)
		}
	}
}
