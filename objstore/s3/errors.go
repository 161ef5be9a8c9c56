package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

var errNoETag = fmt.Errorf("%w endpoint: its reply has no ETag, so it is not S3", objstore.ErrInvalid)

// kinds sorts the error codes whose status misleads, or that come without one.
var kinds = map[string]error{
	"NoSuchKey":                   objstore.ErrNotExist,
	"AccessDenied":                objstore.ErrDenied,
	"InvalidToken":                objstore.ErrDenied,
	"InternalError":               objstore.ErrUnavailable,
	"ServiceUnavailable":          objstore.ErrUnavailable,
	"SlowDown":                    objstore.ErrUnavailable,
	"SlowDownWrite":               objstore.ErrUnavailable,
	"OperationAborted":            objstore.ErrUnavailable,
	"RequestTimeout":              objstore.ErrUnavailable,
	"IncompleteBody":              objstore.ErrUnavailable,
	"BadDigest":                   objstore.ErrUnavailable,
	"XAmzContentChecksumMismatch": objstore.ErrUnavailable,
	"ThrottlingException":         objstore.ErrUnavailable,
	"KMS.ThrottlingException":     objstore.ErrUnavailable,
	"ExpiredToken":                objstore.ErrUnavailable,
	"TokenRefreshRequired":        objstore.ErrUnavailable,
	// A process that was frozen between signing and sending gets this.
	"RequestTimeTooSkewed": objstore.ErrUnavailable,

	"QuotaExceeded":                  objstore.ErrFull,
	"InsufficientCapacity":           objstore.ErrFull,
	"InsufficientStorage":            objstore.ErrFull,
	"XMinioStorageFull":              objstore.ErrFull,
	"XMinioAdminBucketQuotaExceeded": objstore.ErrFull,
}

// wantsVirtualHost holds the codes with which servers refuse a bucket's name in the path.
var wantsVirtualHost = map[string]bool{"SecondLevelDomainForbidden": true, "PathStyleDomainForbidden": true, "VirtualHostDomainRequired": true}

// noteReply notes what a reply says about the server.
func (s *store) noteReply(reply *http.Response) {
	if server := reply.Header.Get("Server"); server != "" && server != "AmazonS3" {
		s.maybeMinIO.Store(true)
	}
	s.reached.Store(true)
}

// success returns the reply to a call that succeeded.
func (s *store) success(result middleware.Metadata) *smithyhttp.Response {
	reply, ok := awsmiddleware.GetRawResponse(result).(*smithyhttp.Response)
	if !ok { // the caller's own middleware has answered
		return &smithyhttp.Response{Response: &http.Response{ContentLength: -1}}
	}
	s.noteReply(reply.Response)
	return reply
}

// refusal returns the reply behind an error of the SDK, if there was one.
func refusal(err error) *smithyhttp.Response {
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && e.Response != nil && e.Response.StatusCode != 0 {
		return e.Response
	}
	return nil
}

// failure turns an error of the SDK into one of objstore.
func (s *store) failure(ctx context.Context, err error) error {
	if e, ok := errors.AsType[credentialsError](err); ok {
		return e.error
	}
	reply := refusal(err)
	api, ok := errors.AsType[smithy.APIError](err)
	if reply == nil || !ok {
		if e, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
			err = e.Err
		}
		return remote.Broken(ctx, err, s.reached.Load())
	}
	s.noteReply(reply.Response)
	code, region := api.ErrorCode(), reply.Header.Get("X-Amz-Bucket-Region")
	kind := cmp.Or(kinds[code], remote.Refusal(reply.StatusCode))
	if remote.MayBeCredentials(reply.StatusCode) && !errors.Is(kind, objstore.ErrFull) {
		s.refused(s.bucket)
	}
	var advice string
	switch {
	case errors.Is(kind, objstore.ErrNotExist), errors.Is(kind, objstore.ErrNotModified), errors.Is(kind, objstore.ErrCondition):
		return kind
	case code == "NoSuchBucket":
		return remote.Answer(fmt.Errorf("%w bucket: %q does not exist; create it, or check the name and the endpoint", kind, s.bucket))
	case code == "ExpiredToken", code == "TokenRefreshRequired":
		advice = "; renew the AWS credentials"
	case errors.Is(kind, objstore.ErrFull):
		advice = "; free space, or raise the quota"
	case s.customEndpoint && s.pathStyle && wantsVirtualHost[code]:
		advice = "; add addressing=virtual to the URL"
	case region != "" && region != s.client.Options().Region:
		advice = fmt.Sprintf("; the bucket is in %s, so add region=%[1]s to the URL", region)
	case errors.Is(kind, objstore.ErrDenied):
		advice = "; check the AWS credentials and their policy"
	}
	return remote.Answer(fmt.Errorf("%w: HTTP %d %s (%s)%s", kind, reply.StatusCode, code, api.ErrorMessage(), advice))
}
