package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/auth"
	"github.com/aws/smithy-go/encoding/httpbinding"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

func (s *store) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	if err := cmp.Or(ctx.Err(), address.CheckRange(name, off, len(dst))); err != nil || len(dst) == 0 {
		return err
	}
	key := s.prefix + name
	span := "bytes=" + strconv.FormatInt(off, 10) + "-" + strconv.FormatInt(off+int64(len(dst))-1, 10)
	tryDirect := s.direct.ready()
	if tryDirect {
		reply, err := s.direct.get(ctx, key, span)
		if err != nil {
			return s.failure(ctx, err)
		}
		defer reply.Body.Close()
		s.noteReply(reply)
		if reply.StatusCode < 300 {
			return remote.ReadRange(ctx, reply, reply.Body, dst, off)
		}
		_, _ = io.CopyN(io.Discard, reply.Body, 16<<10) // to keep the connection
		if kind := remote.Refusal(reply.StatusCode); errors.Is(kind, objstore.ErrUnavailable) || errors.Is(kind, objstore.ErrShort) {
			return remote.Answer(fmt.Errorf("%w: HTTP %s", kind, reply.Status))
		}
		// The SDK explains any other refusal, and may know better, as about a wrong clock.
	}
	out, err := s.client.GetObject(ctx, &sdk.GetObjectInput{Bucket: &s.bucket, Key: &key, Range: &span}, s.once)
	if err != nil {
		return s.failure(ctx, err)
	}
	defer out.Body.Close()
	if tryDirect {
		s.direct.suspend()
	}
	return remote.ReadRange(ctx, s.success(out.ResultMetadata).Response, out.Body, dst, off)
}

// direct sends ranged GETs with the SDK's endpoint, credentials and signer, but
// without the chain of middleware that it builds for each call, which is most of
// the cost of a small read.
type direct struct {
	client          sdk.HTTPClient
	credentials     aws.CredentialsProvider
	signer          *v4.Signer
	bucket          url.URL
	service, region string
	suspendedUntil  atomic.Int64 // Unix time
}

// newDirect returns nil for a bucket that needs more than a plain signature.
func newDirect(ctx context.Context, o sdk.Options, bucket string) (*direct, error) {
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, sdk.EndpointParameters{
		Bucket: &bucket, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	if err != nil {
		return nil, err
	}
	schemes, _ := auth.GetAuthOptions(&endpoint.Properties)
	if len(schemes) != 1 || !strings.HasSuffix(schemes[0].SchemeID, "sigv4") || isExpress(bucket) {
		return nil, nil
	}
	d := &direct{client: o.HTTPClient, credentials: o.Credentials, bucket: endpoint.URI}
	d.bucket.Path = strings.TrimSuffix(d.bucket.Path, "/") + "/"
	d.signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	d.service, _ = smithyhttp.GetSigV4SigningName(&schemes[0].SignerProperties)
	d.region, _ = smithyhttp.GetSigV4SigningRegion(&schemes[0].SignerProperties)
	return d, nil
}

func (d *direct) ready() bool { return d != nil && time.Now().Unix() >= d.suspendedUntil.Load() }

// suspend leaves reads to the SDK for a while, since it got what direct was refused.
func (d *direct) suspend() { d.suspendedUntil.Store(time.Now().Add(time.Minute).Unix()) }

func (d *direct) get(ctx context.Context, key, span string) (*http.Response, error) {
	const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	creds, err := d.credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	u := d.bucket
	u.Path += key
	u.RawPath = httpbinding.EscapePath(u.Path, false)
	r := (&http.Request{Method: http.MethodGet, URL: &u, Header: http.Header{"Range": {span}, "X-Amz-Content-Sha256": {emptySHA256}}}).WithContext(ctx)
	if err := d.signer.SignHTTP(ctx, creds, r, emptySHA256, d.service, d.region, time.Now()); err != nil {
		return nil, err
	}
	return d.client.Do(r)
}
