package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A service is the way to one endpoint as one user, which any number of stores share.
type service struct {
	client    *sdk.Client
	transport *remote.Transport
	login     *remote.Login[aws.Credentials] // nil if the client is the caller's
	sessions  *sessions                      // nil if the caller has a provider of its own

	renewed atomic.Pointer[time.Time] // when the caller's credentials were last dropped

	maybeMinIO  atomic.Bool // a reply came from something that may be MinIO
	takesQuotes atomic.Bool // an If-Match in quotes has been met
	wantsBare   atomic.Bool // only an If-Match without quotes is met, and it is enforced
}

var services remote.Shared[*service]

// acquire returns the service for a URL's parameters and the present AWS settings.
func acquire(ctx context.Context, params url.Values) (*service, func(), error) {
	settings := remote.Environment("AWS_").
		With(params.Get("endpoint"), params.Get("region"), params.Get("profile")).
		WithFiles(
			cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename()),
			cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()))
	return services.Acquire(settings, func() (*service, error) { return connect(context.WithoutCancel(ctx), params) })
}

func connect(ctx context.Context, params url.Values) (*service, error) {
	load := func(ctx context.Context) (aws.Config, error) {
		return config.LoadDefaultConfig(ctx,
			config.WithRegion(params.Get("region")),
			config.WithDefaultRegion("us-east-1"),
			config.WithSharedConfigProfile(params.Get("profile")),
			config.WithLogger(logging.Nop{}))
	}
	cfg, err := load(ctx)
	if err != nil {
		return nil, err
	}
	base, ok := cfg.HTTPClient.(*awshttp.BuildableClient) // set if there is a CA bundle
	if !ok {
		base = awshttp.NewBuildableClient()
	}
	v := &service{transport: remote.NewTransport(base.GetTransport())}
	v.login = remote.NewLogin(remote.Rediscover(sourceOf(cfg), "AWS_", func(ctx context.Context) (remote.Source[aws.Credentials], error) {
		cfg, err := load(ctx)
		return sourceOf(cfg), err
	}))
	v.client = sdk.NewFromConfig(cfg, func(o *sdk.Options) {
		o.BaseEndpoint = cmp.Or(optional(params.Get("endpoint")), o.BaseEndpoint)
		o.HTTPClient, o.Credentials = v.transport, credentials{v.login}
	})
	v.sessions = &sessions{service: v}
	return v, nil
}

// wrapClient returns a service that uses the caller's client.
func wrapClient(client *sdk.Client) *service {
	o := client.Options()
	v := &service{client: client, transport: remote.Through(o.HTTPClient)}
	if standard := sdk.New(sdk.Options{}).Options().ExpressCredentials; reflect.TypeOf(o.ExpressCredentials) == reflect.TypeOf(standard) {
		v.sessions = &sessions{service: v}
	}
	return v
}

// refused gets fresh credentials ready for the retry of a request to bucket.
func (v *service) refused(bucket string) {
	v.renew()
	if v.sessions != nil && isExpress(bucket) {
		v.sessions.of(bucket).Refused()
	}
}

// renew replaces the user's credentials, unless it has just done so.
func (v *service) renew() {
	if v.login != nil {
		v.login.Refused()
	} else if last := v.renewed.Load(); last == nil || time.Since(*last) >= remote.LoginGap {
		v.renewed.Store(new(time.Now()))
		invalidate(v.client.Options().Credentials)
	}
}

// Close leaves the caller's own client as it is.
func (v *service) Close() {
	if v.sessions != nil {
		v.sessions.close()
	}
	if v.login != nil {
		v.login.Close()
		v.transport.Close()
	}
}

func sourceOf(cfg aws.Config) remote.Source[aws.Credentials] {
	return func(ctx context.Context) (aws.Credentials, time.Time, error) {
		invalidate(cfg.Credentials)
		creds, err := cfg.Credentials.Retrieve(ctx)
		if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
			err = errors.New("the profile's credential_process failed") // err quotes its output
		}
		if err != nil {
			return creds, time.Time{}, fmt.Errorf("no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile: %s", err.Error())
		} else if !creds.CanExpire {
			return creds, time.Time{}, nil
		}
		return creds, creds.Expires, nil
	}
}

// invalidate makes a provider that caches fetch new credentials.
func invalidate(provider aws.CredentialsProvider) {
	if cache, ok := provider.(interface{ Invalidate() }); ok {
		cache.Invalidate()
	}
}

// credentials gives the SDK those of a login.
type credentials struct {
	login *remote.Login[aws.Credentials]
}

// A credentialsError already says what kind of error it is.
type credentialsError struct{ error }

func (c credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	creds, err := c.login.Get(ctx)
	if err != nil {
		return creds, credentialsError{err}
	}
	return creds, nil
}
