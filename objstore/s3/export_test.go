package s3

import (
	"net/http"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// Redirect makes a store from Open send its requests to host, whichever they name.
func Redirect(s objstore.Store, host string) {
	*s.(*store).transport = *remote.Through(redirect(host))
}

type redirect string

func (host redirect) Do(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Host, r.URL.Host = r.URL.Host, string(host)
	return http.DefaultTransport.RoundTrip(r)
}
