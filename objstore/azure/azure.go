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
	"cmp"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/cloud"
)

func init() { objstore.Register("azblob", Open) }

// Open returns the store at an azblob:// URL. It sends no request.
func Open(ctx context.Context, url string) (objstore.Store, error) {
	a, err := address.Parse(url, "account", "endpoint")
	if err != nil {
		return nil, err
	}
	transport := cloud.NewTransport()
	var options container.ClientOptions
	options.Transport, options.Retry.MaxRetries = transport.Client(), -1
	client, err := connect(a, &options)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w Azure settings: %w", a, objstore.ErrInvalid, err)
	}
	bucket, err := azureblob.OpenBucket(ctx, client, nil)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w container: %w", a, objstore.ErrInvalid, err)
	}
	return cloud.New(bucket, provider{}, transport, a, 0), nil
}

var accountName = regexp.MustCompile(`^[a-z0-9]+$`)

func connect(a address.Address, options *container.ClientOptions) (*container.Client, error) {
	if s := os.Getenv("AZURE_STORAGE_CONNECTION_STRING"); s != "" && len(a.Params) == 0 {
		client, err := container.NewClientFromConnectionString(s, a.Bucket, options)
		if err != nil {
			return nil, errors.New("AZURE_STORAGE_CONNECTION_STRING is malformed") // err may quote it
		}
		return client, nil
	}
	account := cmp.Or(a.Params.Get("account"), os.Getenv("AZURE_STORAGE_ACCOUNT"))
	if !accountName.MatchString(account) {
		return nil, errors.New("name the storage account, in small letters and digits, with ?account= or AZURE_STORAGE_ACCOUNT")
	}
	endpoint := cmp.Or(a.Params.Get("endpoint"), "https://"+account+".blob.core.windows.net")
	url := strings.TrimSuffix(endpoint, "/") + "/" + a.Bucket
	if key := os.Getenv("AZURE_STORAGE_KEY"); key != "" {
		cred, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("AZURE_STORAGE_KEY: %w", err)
		}
		return container.NewClientWithSharedKeyCredential(url, cred, options)
	}
	if sas := os.Getenv("AZURE_STORAGE_SAS_TOKEN"); sas != "" {
		return container.NewClientWithNoCredential(url+"?"+strings.TrimPrefix(sas, "?"), options)
	}
	cred, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, err
	}
	return container.NewClient(url, cred, options)
}

// provider uses a blob's ETag as its version.
type provider struct{}

func (provider) Open(ctx context.Context, b *blob.Bucket, key string, unless objstore.Version) (*blob.Reader, objstore.Version, error) {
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

func (provider) Write(data []byte, cond objstore.Condition) (*blob.WriterOptions, func(*cloud.Reply) objstore.Version) {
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

func (provider) Kind(r *cloud.Reply) error {
	switch bloberror.Code(r.Header.Get("X-Ms-Error-Code")) {
	case bloberror.BlobNotFound:
		return objstore.ErrNotExist
	case bloberror.BlobAlreadyExists:
		return objstore.ErrCondition
	case bloberror.MD5Mismatch:
		return objstore.ErrUnavailable
	// The rest come as a 409 or a 412, but are no lost race.
	case bloberror.LeaseIDMissing, bloberror.BlobImmutableDueToPolicy, "BlobImmutableDueToLegalHold", bloberror.ContainerDisabled:
		return objstore.ErrDenied
	case bloberror.BlobArchived, bloberror.SnapshotsPresent, bloberror.InvalidBlobType, bloberror.ContainerBeingDeleted:
		return objstore.ErrInvalid
	}
	return nil
}

func (provider) Close() error { return nil }
