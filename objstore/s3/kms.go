package s3

import (
	"cmp"
	"context"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/slatekv/slatekv/internal/base/lineage"
	"github.com/slatekv/slatekv/internal/format/layout"
)

// defaultKeyNote is the metadata of a root that was written with no key named. Any
// key that S3 reports for it is the bucket's default, which must stay free to change.
const defaultKeyNote = "slatekv-default-key"

// kmsKeys chooses the KMS key for each new object: the one given, or else that of
// its database's root. The root is the manifest, or the marker of a separate WAL
// store, and every process reads it before it writes anything.
type kmsKeys struct {
	given  lineage.Key
	bucket lineage.Bucket

	mu    sync.Mutex
	roots map[string]root // by folder, since one store may hold many databases
}

type root struct {
	key      lineage.Key
	modified time.Time
}

// rootFolder returns the folder of which name is the root, if it is one.
func rootFolder(name string) (folder string, ok bool) {
	folder, base := path.Split(name)
	if base == layout.Manifest {
		return folder, true
	}
	id, ok := layout.ParseID(path.Base(folder))
	return folder, ok && strings.HasSuffix(name, id.Marker())
}

// observe learns from a read of name. out is nil if the object was unchanged.
func (k *kmsKeys) observe(ctx context.Context, name string, out *sdk.GetObjectOutput) {
	folder, ok := rootFolder(name)
	if !ok {
		return
	}
	if out != nil && aws.ToString(out.SSEKMSKeyId) != "" && out.Metadata[defaultKeyNote] == "" {
		algorithm := cmp.Or(out.ServerSideEncryption, types.ServerSideEncryptionAwsKms)
		k.remember(folder, root{lineage.Key{Algorithm: string(algorithm), ID: *out.SSEKMSKeyId}, aws.ToTime(out.LastModified)})
	}
	lineage.Note(ctx, k.bucket, k.keyFor(name))
}

func (k *kmsKeys) remember(folder string, r root) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !r.modified.Before(k.roots[folder].modified) { // replies may arrive out of order
		k.roots[folder] = r
	}
}

func (k *kmsKeys) keyFor(name string) lineage.Key {
	if k.given.ID != "" {
		return k.given
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for name != "" {
		name, _ = path.Split(strings.TrimSuffix(name, "/"))
		if r, ok := k.roots[name]; ok {
			return r.key
		}
	}
	return lineage.Key{}
}

// apply asks for the right key in a write of name.
func (k *kmsKeys) apply(ctx context.Context, name string, in *sdk.PutObjectInput) {
	key := k.keyFor(name)
	if folder, ok := rootFolder(name); ok && key.ID == "" {
		if in.IfNoneMatch != nil { // only a new database is a copy
			key = lineage.Source(ctx, k.bucket)
		}
		if key.ID == "" {
			in.Metadata = map[string]string{defaultKeyNote: "true"}
		} else {
			k.remember(folder, root{key: key})
		}
	}
	if key.ID == "" {
		return
	}
	in.ServerSideEncryption, in.SSEKMSKeyId = types.ServerSideEncryption(key.Algorithm), &key.ID
	if in.ServerSideEncryption == types.ServerSideEncryptionAwsKms {
		in.BucketKeyEnabled = new(true) // or S3 calls KMS, at a price, for every read
	}
}
