package gcs

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/cloud"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A provider is the way to GCS as one user, which any number of stores share.
type provider struct {
	web       *http.Client
	service   *storage.Service
	transport *cloud.Transport
	login     *remote.Login[*auth.Token] // nil for an emulator
}

var providers remote.Shared[*provider]

func connect(ctx context.Context) (*provider, error) {
	if os.Getenv("STORAGE_EMULATOR_HOST") != "" {
		return newProvider(ctx, nil)
	}
	return newProvider(ctx, func() (*auth.Credentials, error) {
		return credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{storage.DevstorageReadWriteScope}})
	})
}

// newProvider uses no credentials if detect is nil.
func newProvider(ctx context.Context, detect func() (*auth.Credentials, error)) (p *provider, err error) {
	p = &provider{transport: cloud.NewTransport(new(http.Transport))}
	p.web = p.transport.Client()
	if detect != nil {
		if err := p.authorize(detect); err != nil {
			return nil, fmt.Errorf("%w: no Google credentials; set GOOGLE_APPLICATION_CREDENTIALS: %w", objstore.ErrDenied, err)
		}
	}
	if p.service, err = newService(ctx, p.web); err != nil {
		return nil, fmt.Errorf("%w Google settings: %w", objstore.ErrInvalid, err)
	}
	return p, nil
}

// newService returns a client of the JSON API, which repeats no request.
func newService(ctx context.Context, web *http.Client) (*storage.Service, error) {
	emulator := os.Getenv("STORAGE_EMULATOR_HOST")
	if emulator == "" {
		return storage.NewService(ctx, option.WithHTTPClient(web))
	}
	if !strings.Contains(emulator, "://") {
		emulator = "http://" + emulator
	}
	endpoint, err := url.Parse(emulator)
	if err != nil {
		return nil, fmt.Errorf("STORAGE_EMULATOR_HOST: %w", err)
	}
	endpoint.Path = "/storage/v1/"
	return storage.NewService(ctx, option.WithHTTPClient(web), option.WithEndpoint(endpoint.String()))
}

func (p *provider) authorize(detect func() (*auth.Credentials, error)) error {
	creds, err := detect()
	if err != nil {
		return err
	}
	p.login = remote.NewLogin(remote.Rediscover(sourceOf(creds), "GOOGLE_", func(context.Context) (remote.Source[*auth.Token], error) {
		creds, err := detect()
		return sourceOf(creds), err
	}))
	return httptransport.AddAuthorizationMiddleware(p.web, auth.NewCredentials(&auth.CredentialsOptions{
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
	p.transport.Close()
}
