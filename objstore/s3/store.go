package s3

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/remote"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

type store struct {
	*service
	release        func()
	bucket, prefix string
	traits         objstore.Traits
	customEndpoint bool    // the endpoint is not the SDK's choice
	pathStyle      bool    // the bucket's name goes in the path, not in the host
	direct         *direct // nil if every read goes through the SDK
	keys           kmsKeys

	reached atomic.Bool // some request has had a reply
}

// once makes a call a single request of this store, with no checksums but our own.
func (s *store) once(o *sdk.Options) {
	o.HTTPClient, o.UsePathStyle = s.transport, s.pathStyle
	if s.sessions != nil {
		o.ExpressCredentials = s.sessions
	}
	o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	o.ContinueHeaderThresholdBytes = -1
}

func (s *store) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	if err := address.CheckName(name); err != nil {
		return objstore.Object{}, err
	}
	out, err := s.client.GetObject(ctx, &sdk.GetObjectInput{Bucket: &s.bucket, Key: new(s.prefix + name), IfNoneMatch: optional(string(unless))}, s.once)
	if err != nil {
		reply := refusal(err)
		if err = s.failure(ctx, err); !errors.Is(err, objstore.ErrNotModified) {
			return objstore.Object{}, err
		}
		s.keys.observe(ctx, name, nil)
		return objstore.Object{Now: remote.Date(reply.Header)}, err
	}
	defer out.Body.Close()
	s.keys.observe(ctx, name, out)
	reply := s.success(out.ResultMetadata)
	o := objstore.Object{Version: objstore.Version(aws.ToString(out.ETag)), Modified: aws.ToTime(out.LastModified), Now: remote.Date(reply.Header)}
	switch o.Version {
	case "":
		return objstore.Object{}, errNoETag
	case unless:
		return objstore.Object{Now: o.Now}, objstore.ErrNotModified
	}
	if o.Data, err = remote.ReadAll(ctx, out.Body, reply.ContentLength); err != nil {
		return objstore.Object{}, err
	}
	return o, nil
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

func (s *store) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	if err := address.CheckPut(name, cond.Absent, cond.Match != ""); err != nil {
		return "", err
	}
	if cond.Match != "" {
		return s.swap(ctx, name, data, cond.Match)
	}
	return s.put(ctx, name, data, cond)
}

// put is one request.
func (s *store) put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	// CRC-32 is the SDKs' default, and so the checksum that most servers accept.
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
	body := bytes.NewReader(data)
	in := &sdk.PutObjectInput{
		Bucket: &s.bucket, Key: new(s.prefix + name), IfMatch: optional(string(cond.Match)),
		Body: body, ContentLength: new(int64(len(data))),
		ChecksumCRC32: new(base64.StdEncoding.EncodeToString(sum)),
	}
	if cond.Absent {
		in.IfNoneMatch = new("*")
	}
	s.keys.apply(ctx, name, in)
	// The signature covers the CRC, which costs a fraction of a SHA-256.
	out, err := s.client.PutObject(ctx, in, s.once, sdk.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	if err != nil {
		if err = s.failure(ctx, err); errors.Is(err, objstore.ErrNotExist) {
			return "", objstore.ErrCondition
		} else if ctx.Err() != nil && body.Len() > 0 {
			return "", fmt.Errorf("%w: %w", transfer.ErrUnsent, err)
		}
		return "", err
	}
	s.success(out.ResultMetadata)
	if aws.ToString(out.ETag) == "" {
		return "", errNoETag
	}
	return objstore.Version(*out.ETag), nil
}

func (s *store) Delete(ctx context.Context, names []string) error {
	if err := cmp.Or(ctx.Err(), address.CheckNames(names, objstore.MaxDelete)); err != nil || len(names) == 0 {
		return err
	}
	return s.delete(ctx, names)
}

func (s *store) delete(ctx context.Context, names []string) error {
	objects := make([]types.ObjectIdentifier, len(names))
	for i, name := range names {
		objects[i].Key = new(s.prefix + name)
	}
	options := []func(*sdk.Options){s.once}
	if s.customEndpoint && !isExpress(s.bucket) {
		options = append(options, sdk.WithAPIOptions(useContentMD5))
	}
	out, err := s.client.DeleteObjects(ctx, &sdk.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)}}, options...)
	if err != nil {
		return s.failure(ctx, err)
	}
	s.success(out.ResultMetadata)
	for _, e := range out.Errors {
		kind := cmp.Or(kinds[aws.ToString(e.Code)], objstore.ErrInvalid)
		if errors.Is(kind, objstore.ErrNotExist) {
			continue
		}
		err = fmt.Errorf("%w: %s was not deleted: %s: %s", kind, aws.ToString(e.Key), aws.ToString(e.Code), aws.ToString(e.Message))
		if errors.Is(kind, objstore.ErrUnavailable) {
			break // a retry can delete more
		}
	}
	return err
}

// useContentMD5 sends the checksum that a batch delete has always needed, in
// place of the newer one, which many servers do not accept for it.
func useContentMD5(stack *middleware.Stack) error {
	// If the SDK has renamed these steps, both checksums are sent.
	_, _ = stack.Initialize.Remove("AWSChecksum:SetupInputContext")
	_, _ = stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum")
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

func (s *store) List(ctx context.Context, prefix string, token objstore.PageToken) (objstore.Page, error) {
	if err := address.CheckPrefix(prefix); err != nil {
		return objstore.Page{}, err
	}
	want := s.prefix + prefix
	ask := want
	if s.traits.ListsWholeFolders {
		ask, _ = path.Split(want)
	}
	out, err := s.client.ListObjectsV2(ctx, &sdk.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &ask, ContinuationToken: optional(string(token))}, s.once)
	if err != nil {
		return objstore.Page{}, s.failure(ctx, err)
	}
	s.success(out.ResultMetadata)
	var page objstore.Page
	if out.IsTruncated == nil {
		return page, fmt.Errorf("%w: the reply is not a whole listing", objstore.ErrUnavailable)
	}
	if *out.IsTruncated {
		page.Next = objstore.PageToken(aws.ToString(out.NextContinuationToken))
		if page.Next == "" || page.Next == token {
			return objstore.Page{}, fmt.Errorf("%w store: it cuts a listing short and gives no way to go on; it must support ListObjectsV2", objstore.ErrInvalid)
		}
	}
	for _, o := range out.Contents {
		key := aws.ToString(o.Key)
		// A console's folder markers, for one, are no objects of ours.
		if strings.HasPrefix(key, want) && address.CheckName(key[len(s.prefix):]) == nil {
			page.Objects = append(page.Objects, objstore.Attrs{Name: key[len(s.prefix):], Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)})
		}
	}
	return page, nil
}

func (s *store) Traits() objstore.Traits { return s.traits }

func (s *store) Close() error {
	s.release()
	return nil
}
