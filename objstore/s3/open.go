// Package s3 keeps objects in Amazon S3, or in any store that speaks its protocol
// and has conditional writes. Importing it registers URLs of the form
//
//	s3://bucket/prefix?endpoint=URL&region=NAME&profile=NAME&kms_key=ID
//
// All parameters are optional, and override the standard AWS settings.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

func init() { objstore.Register("s3", Open) }

// Open returns the store at an s3:// URL. It sends no request.
func Open(ctx context.Context, url string) (objstore.Store, error) {
	a, err := address.Parse(url, "endpoint", "region", "profile", "kms_key")
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(a.Params.Get("region")),
		config.WithDefaultRegion("us-east-1"),
		config.WithSharedConfigProfile(a.Params.Get("profile")),
		config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }))
	if err != nil {
		return nil, fmt.Errorf("open %s: %w AWS settings: %w", a, objstore.ErrInvalid, err)
	}
	base, ok := cfg.HTTPClient.(*awshttp.BuildableClient) // set if there is a CA bundle
	if !ok {
		base = awshttp.NewBuildableClient()
	}
	transport := remote.Tune(base.GetTransport())
	s := newStore(a, sdk.NewFromConfig(cfg, func(o *sdk.Options) {
		if e := a.Params.Get("endpoint"); e != "" {
			o.BaseEndpoint = &e
		}
		o.UsePathStyle = o.BaseEndpoint != nil && !isExpress(a.Bucket)
		o.HTTPClient = oneHop{transport}
		o.Credentials = &credentials{source: o.Credentials}
	}))
	s.transport = transport
	if s.direct, err = newDirect(ctx, s.client.Options(), a.Bucket); err != nil {
		return nil, fmt.Errorf("open %s: %w bucket, region or endpoint: %w", a, objstore.ErrInvalid, err)
	}
	return s, nil
}

// Options are the settings of [New].
type Options struct {
	// KMSKey is the ID or ARN of the key under which S3 encrypts new objects.
	KMSKey string
}

// New returns the store below prefix in bucket, reached through the caller's
// client, whose retries it bypasses. Give the client a pool of some hundreds of
// idle connections: the SDK keeps ten.
func New(client *sdk.Client, bucket, prefix string, o Options) (objstore.Store, error) {
	if client == nil {
		return nil, fmt.Errorf("%w S3 client: it is nil", objstore.ErrInvalid)
	}
	a, err := address.New("s3", bucket, prefix)
	if err != nil {
		return nil, err
	}
	settings := client.Options()
	for name, value := range map[string]string{"endpoint": aws.ToString(settings.BaseEndpoint), "region": settings.Region, "kms_key": o.KMSKey} {
		if value != "" {
			a.Params.Set(name, value)
		}
	}
	if _, err := address.URL(a.String()); err != nil {
		return nil, err
	}
	return newStore(a, client), nil
}

func newStore(a address.Address, client *sdk.Client) *store {
	s := &store{client: client, bucket: a.Bucket, prefix: a.Prefix, traits: objstore.Traits{URL: a.String()}}
	s.kmsKey = a.Params.Get("kms_key")
	if endpoint := client.Options().BaseEndpoint; endpoint != nil {
		s.foreign = true
		if u, err := url.Parse(*endpoint); err == nil && strings.HasSuffix(u.Hostname(), ".r2.cloudflarestorage.com") {
			s.traits.RewriteGap = time.Second
		}
	}
	return s
}

// isExpress reports whether bucket is an S3 Express directory bucket.
func isExpress(bucket string) bool { return strings.HasSuffix(bucket, "--x-s3") }

// oneHop is an HTTP client that follows no redirect.
type oneHop struct{ transport *http.Transport }

func (c oneHop) Do(r *http.Request) (*http.Response, error) { return remote.Send(c.transport, r) }

// credentials sorts the failures of a source: one that has never worked is set up
// wrongly, and one that has may come back.
type credentials struct {
	source aws.CredentialsProvider
	worked atomic.Bool
}

// A credentialsError already says what kind of error it is.
type credentialsError struct{ error }

func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	creds, err := c.source.Retrieve(ctx)
	if err == nil {
		c.worked.Store(true)
		return creds, nil
	}
	cause := err.Error()
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		cause = "the profile's credential_process failed" // err quotes its output
	}
	if c.worked.Load() {
		err = fmt.Errorf("%w: cannot renew the AWS credentials: %s", objstore.ErrUnavailable, cause)
	} else {
		err = fmt.Errorf("%w: no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile: %s", objstore.ErrDenied, cause)
	}
	return creds, credentialsError{cmp.Or(ctx.Err(), err)}
}

func (c *credentials) Invalidate() { invalidate(c.source) }

// invalidate makes a source that caches fetch new credentials.
func invalidate(source aws.CredentialsProvider) {
	if cache, ok := source.(interface{ Invalidate() }); ok {
		cache.Invalidate()
	}
}
