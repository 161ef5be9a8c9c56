package gcs

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"cloud.google.com/go/storage"
	"google.golang.org/api/option"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/cloud"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A provider is the way to GCS as one user, which any number of stores share.
type provider struct {
	client    *storage.Client
	transport *cloud.Transport
	login     *remote.Login[*auth.Token] // nil for an emulator
}

var providers remote.Shared[*provider]

func connect(ctx context.Context) (*provider, error) {
	if os.Getenv("STORAGE_EMULATOR_HOST") != "" {
		return newProvider(ctx, nil)
	}
	return newProvider(ctx, func() (*auth.Credentials, error) {
		return credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{storage.ScopeReadWrite}})
	})
}

// newProvider uses no credentials if detect is nil.
func newProvider(ctx context.Context, detect func() (*auth.Credentials, error)) (p *provider, err error) {
	p = &provider{transport: cloud.NewTransport(new(http.Transport))}
	web := p.transport.Client()
	if detect != nil {
		if err := p.authorize(web, detect); err != nil {
			return nil, fmt.Errorf("%w: no Google credentials; set GOOGLE_APPLICATION_CREDENTIALS: %w", objstore.ErrDenied, err)
		}
	}
	if p.client, err = storage.NewClient(ctx, option.WithHTTPClient(web)); err != nil {
		return nil, fmt.Errorf("%w Google settings: %w", objstore.ErrInvalid, err)
	}
	p.client.SetRetry(storage.WithPolicy(storage.RetryNever))
	return p, nil
}

func (p *provider) authorize(web *http.Client, detect func() (*auth.Credentials, error)) error {
	creds, err := detect()
	if err != nil {
		return err
	}
	p.login = remote.NewLogin(remote.Rediscover(sourceOf(creds), "GOOGLE_", func(context.Context) (remote.Source[*auth.Token], error) {
		creds, err := detect()
		return sourceOf(creds), err
	}))
	return httptransport.AddAuthorizationMiddleware(web, auth.NewCredentials(&auth.CredentialsOptions{
		TokenProvider: p, UniverseDomainProvider: auth.CredentialsPropertyFunc(creds.UniverseDomain),
	}))
}

func sourceOf(creds *auth.Credentials) remote.Source[*auth.Token] {
	return func(ctx context.Context) (*auth.Token, time.Time, error) {
		token, err := creds.Token(ctx)
		if err != nil {
			return nil, time.Time{}, err
		}
		return token, token.Expiry, nil
	}
}

// Token implements [auth.TokenProvider].
func (p *provider) Token(ctx context.Context) (*auth.Token, error) { return p.login.Get(ctx) }

func (p *provider) Refused() { p.login.Refused() }

func (p *provider) Close() {
	p.login.Close()
	_ = p.client.Close() // over HTTP it cannot fail
	p.transport.Close()
}
