package s3

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// isExpress reports whether bucket is an S3 Express directory bucket, or an access
// point of one.
func isExpress(bucket string) bool {
	return strings.HasSuffix(bucket, "--x-s3") || strings.HasSuffix(bucket, "--xa-s3")
}

// sessions holds one S3 Express session for each bucket. The SDK's own provider
// renews a session under the context of some request, which then ends and aborts it.
type sessions struct {
	service  *service
	byBucket sync.Map // of *remote.Login[aws.Credentials]
}

func (s *sessions) of(bucket string) *remote.Login[aws.Credentials] {
	login, ok := s.byBucket.Load(bucket)
	if !ok {
		create := func(ctx context.Context) (aws.Credentials, time.Time, error) { return s.create(ctx, bucket) }
		login, _ = s.byBucket.LoadOrStore(bucket, remote.NewLogin(create))
	}
	return login.(*remote.Login[aws.Credentials])
}

// Retrieve implements [sdk.ExpressCredentialsProvider].
func (s *sessions) Retrieve(ctx context.Context, bucket string) (aws.Credentials, error) {
	return s.of(bucket).Get(ctx)
}

func (s *sessions) create(ctx context.Context, bucket string) (aws.Credentials, time.Time, error) {
	out, err := s.service.client.CreateSession(ctx, &sdk.CreateSessionInput{Bucket: &bucket})
	if reply := refusal(err); reply != nil && remote.MayBeCredentials(reply.StatusCode) {
		s.service.renew()
	}
	if err != nil {
		return aws.Credentials{}, time.Time{}, err
	} else if out.Credentials == nil {
		return aws.Credentials{}, time.Time{}, errors.New("the new S3 Express session has no credentials")
	}
	c := out.Credentials
	creds := aws.Credentials{AccessKeyID: aws.ToString(c.AccessKeyId), SecretAccessKey: aws.ToString(c.SecretAccessKey), SessionToken: aws.ToString(c.SessionToken)}
	return creds, aws.ToTime(c.Expiration), nil
}

func (s *sessions) close() {
	for _, login := range s.byBucket.Range {
		login.(*remote.Login[aws.Credentials]).Close()
	}
	s.byBucket.Clear()
}
