// Package azure keeps objects in Azure Blob Storage. Importing it registers URLs
// of the form
//
//	azblob://container/prefix?account=NAME&endpoint=URL
//
// The account defaults to AZURE_STORAGE_ACCOUNT, and the endpoint to the account's
// in the public cloud. Credentials come from AZURE_STORAGE_KEY, then
// AZURE_STORAGE_SAS_TOKEN, then DefaultAzureCredential. For a URL without
// parameters, AZURE_STORAGE_CONNECTION_STRING takes the place of all these.
package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"fmt"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/cloud"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

func init() { objstore.Register("azblob", Open) }

// Open returns the store at an azblob:// URL. It sends no request. Stores that are
// open at once, with the same settings, share their credentials and connections.
func Open(ctx context.Context, url string) (objstore.Store, error) {
	a, err := address.Parse(url, "account", "endpoint")
	if err != nil {
		return nil, err
	}
	settings := remote.Environment("AZURE_").With(a.Params.Encode())
	p, release, err := providers.Acquire(settings, func() (*provider, error) { return connect(a.Params, new(http.Transport), defaultCredential) })
	if err != nil {
		return nil, fmt.Errorf("open %s: %w Azure settings: %w", a, objstore.ErrInvalid, err)
	}
	return p.open(ctx, a, release)
}

func (p *provider) open(ctx context.Context, a address.Address, release func()) (objstore.Store, error) {
	bucket, err := azureblob.OpenBucket(ctx, p.client.NewContainerClient(a.Bucket), nil)
	if err != nil {
		release()
		return nil, fmt.Errorf("open %s: %w container: %w", a, objstore.ErrInvalid, err)
	}
	return cloud.New(bucket, p, release, a, 0), nil
}

// Open uses a blob's ETag as its version.
func (*provider) Open(ctx context.Context, b *blob.Bucket, key string, unless objstore.Version) (*blob.Reader, objstore.Version, error) {
	r, err := b.NewReader(ctx, key, &blob.ReaderOptions{BeforeRead: func(as func(any) bool) error {
		var download *azblob.DownloadStreamOptions
		if unless != "" && as(&download) {
			download.AccessConditions = &azblob.AccessConditions{ModifiedAccessConditions: &azblob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETag(unless))}}
		}
		return nil
	}})
	if err != nil {
		return nil, "", err
	}
	var raw azblob.DownloadStreamResponse
	r.As(&raw)
	return r, objstore.Version(*raw.ETag), nil
}

func (*provider) Write(data []byte, cond objstore.Condition) (*blob.WriterOptions, func(*cloud.Reply) objstore.Version) {
	before := func(as func(any) bool) error {
		var upload *blockblob.UploadStreamOptions
		as(&upload)
		sum := md5.Sum(data) // Azurite refuses the cheaper CRC-64
		upload.HTTPHeaders.BlobContentMD5 = sum[:]
		if cond.Match != "" {
			upload.AccessConditions = &azblob.AccessConditions{ModifiedAccessConditions: &azblob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(cond.Match))}}
		}
		return nil
	}
	// Data that does not fill a buffer goes in one request, and stages no blocks.
	options := &blob.WriterOptions{IfNotExist: cond.Absent, BufferSize: len(data) + 1, MaxConcurrency: 1, BeforeWrite: before}
	return options, func(r *cloud.Reply) objstore.Version { return objstore.Version(r.Header.Get("ETag")) }
}

func (*provider) Kind(r *cloud.Reply) error {
	switch bloberror.Code(r.Header.Get("X-Ms-Error-Code")) {
	case bloberror.BlobNotFound:
		return objstore.ErrNotExist
	case bloberror.BlobAlreadyExists:
		return objstore.ErrCondition
	case bloberror.MD5Mismatch:
		return objstore.ErrUnavailable
	case bloberror.AuthenticationFailed:
		if bytes.Contains(r.Body, []byte("date header too old")) { // frozen between signing and sending
			return objstore.ErrUnavailable
		}
	// The rest come as a 409 or a 412, but are no lost race.
	case bloberror.LeaseIDMissing, bloberror.BlobImmutableDueToPolicy, "BlobImmutableDueToLegalHold", bloberror.ContainerDisabled:
		return objstore.ErrDenied
	case bloberror.BlobArchived, bloberror.SnapshotsPresent, bloberror.InvalidBlobType, bloberror.ContainerBeingDeleted:
		return objstore.ErrInvalid
	}
	return nil
}
