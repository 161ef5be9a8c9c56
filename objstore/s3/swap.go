package s3

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
)

// swap replaces the object if it has the version match. It makes up for the
// faults of servers other than Amazon's, and always leaves the server to judge.
func (s *store) swap(ctx context.Context, name string, data []byte, match objstore.Version) (objstore.Version, error) {
	// MinIO takes If-Match on a missing object as met. Looking first leaves only a
	// delete between the two requests.
	if s.customEndpoint && (s.maybeMinIO.Load() || !s.reached.Load()) {
		if err := s.ReadAt(ctx, name, make([]byte, 1), 0); errors.Is(err, objstore.ErrNotExist) {
			return "", objstore.ErrCondition
		} else if err != nil && !errors.Is(err, objstore.ErrShort) {
			return "", err
		}
	}
	bare := objstore.Version(strings.Trim(string(match), `"`))
	if bare == "" || !s.wantsBare.Load() {
		version, err := s.put(ctx, name, data, objstore.Condition{Match: match})
		if err == nil {
			s.takesQuotes.Store(true)
		}
		if !errors.Is(err, objstore.ErrCondition) || !s.customEndpoint || s.takesQuotes.Load() || bare == "" || bare == match {
			return version, err
		}
		// Ceph refuses every ETag that is in quotes, as the standard has them.
		if err := s.checkVersion(ctx, name, match); err != nil {
			return "", err
		}
		if err := s.proveBare(ctx, name); err != nil {
			return "", err
		}
		s.wantsBare.Store(true)
	}
	return s.put(ctx, name, data, objstore.Condition{Match: bare})
}

// checkVersion returns ErrCondition unless the object has the version want.
func (s *store) checkVersion(ctx context.Context, name string, want objstore.Version) error {
	out, err := s.client.HeadObject(ctx, &sdk.HeadObjectInput{Bucket: &s.bucket, Key: new(s.prefix + name)}, s.once)
	if err != nil {
		err = s.failure(ctx, err)
		if errors.Is(err, objstore.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		return objstore.ErrCondition // the refusal stands
	}
	if aws.ToString(out.ETag) != string(want) {
		return objstore.ErrCondition
	}
	return nil
}

// proveBare returns ErrCondition unless the server refuses a wrong ETag without
// quotes: one that took it for malformed might ignore the condition. The proof
// uses an object beside name, where even a reader's policy allows a write.
func (s *store) proveBare(ctx context.Context, name string) error {
	const wrong = "0123456789abcdef0123456789abcdef"
	folder, _ := path.Split(name)
	scratch := folder + address.Reserved + "if-match"
	if _, err := s.put(ctx, scratch, []byte("1"), objstore.Condition{}); err != nil {
		return fmt.Errorf("test If-Match: %w", err)
	}
	_, err := s.put(ctx, scratch, []byte("2"), objstore.Condition{Match: wrong})
	_ = s.delete(ctx, []string{scratch}) // no listing shows a leftover, and the next proof removes it
	switch {
	case err == nil:
		return objstore.ErrCondition
	case errors.Is(err, objstore.ErrCondition):
		return nil
	}
	return fmt.Errorf("test If-Match: %w", err)
}
