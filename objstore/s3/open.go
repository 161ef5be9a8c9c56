// Package s3 keeps objects in Amazon S3, or in any store that speaks its protocol
// and has conditional writes. Importing it registers URLs of the form
//
//	s3://bucket/prefix?endpoint=URL&region=NAME&profile=NAME&kms_key=ID&addressing=virtual
//
// All parameters are optional, and override the standard AWS settings.
package s3

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/slatekv/slatekv/internal/base/lineage"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
)

func init() { objstore.Register("s3", Open) }

// Open returns the store at an s3:// URL. It sends no request. Stores that are open
// at once, with the same settings, share their credentials and connections.
func Open(ctx context.Context, url string) (objstore.Store, error) {
	a, err := address.Parse(url, "endpoint", "region", "profile", "kms_key", "addressing")
	if err != nil {
		return nil, err
	}
	addressing := a.Params.Get("addressing")
	if addressing != "" && addressing != "path" && addressing != "virtual" {
		return nil, fmt.Errorf("%w store URL: addressing must be path or virtual", objstore.ErrInvalid)
	}
	v, release, err := acquire(ctx, a.Params)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w AWS settings: %w", a, objstore.ErrInvalid, err)
	}
	s := newStore(a, v, release)
	s.pathStyle = addressing == "path" || addressing == "" && s.customEndpoint && !isExpress(a.Bucket)
	o := v.client.Options()
	s.once(&o)
	if s.direct, err = newDirect(ctx, o, a.Bucket); err != nil {
		release()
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
	v := wrapClient(client)
	return newStore(a, v, v.Close), nil
}

func newStore(a address.Address, v *service, release func()) *store {
	o := v.client.Options()
	s := &store{
		service: v, release: release, bucket: a.Bucket, prefix: a.Prefix,
		customEndpoint: o.BaseEndpoint != nil, pathStyle: o.UsePathStyle,
		traits: objstore.Traits{URL: a.String(), ListsWholeFolders: isExpress(a.Bucket)},
	}
	s.keys.roots = map[string]root{}
	s.keys.bucket = lineage.Bucket{Endpoint: aws.ToString(o.BaseEndpoint), Name: a.Bucket}
	if id := a.Params.Get("kms_key"); id != "" {
		s.keys.given = lineage.Key{Algorithm: string(types.ServerSideEncryptionAwsKms), ID: id}
	}
	if u, err := url.Parse(aws.ToString(o.BaseEndpoint)); err == nil && strings.HasSuffix(u.Hostname(), ".r2.cloudflarestorage.com") {
		s.traits.RewriteGap = time.Second
	}
	return s
}
