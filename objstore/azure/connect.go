package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/slatekv/slatekv/objstore/internal/cloud"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A provider is the way to one storage account as one user, which any number of
// stores share.
type provider struct {
	client    *service.Client
	transport *cloud.Transport
	login     *remote.Login[string] // nil for a key or a signature
}

var (
	providers   remote.Shared[*provider]
	accountName = regexp.MustCompile(`^[a-z0-9]+$`)
)

func defaultCredential() (azcore.TokenCredential, error) {
	return azidentity.NewDefaultAzureCredential(nil)
}

func connect(params url.Values, pool *http.Transport, detect func() (azcore.TokenCredential, error)) (p *provider, err error) {
	p = &provider{transport: cloud.NewTransport(pool)}
	p.client, err = p.newClient(params, detect)
	return p, err
}

func (p *provider) newClient(params url.Values, detect func() (azcore.TokenCredential, error)) (*service.Client, error) {
	options := new(service.ClientOptions)
	options.Transport, options.Retry.MaxRetries = p.transport.Client(), -1
	if s := os.Getenv("AZURE_STORAGE_CONNECTION_STRING"); s != "" && len(params) == 0 {
		client, err := service.NewClientFromConnectionString(s, options)
		if err != nil {
			return nil, errors.New("AZURE_STORAGE_CONNECTION_STRING is malformed") // err may quote it
		}
		return client, nil
	}
	account := cmp.Or(params.Get("account"), os.Getenv("AZURE_STORAGE_ACCOUNT"))
	if !accountName.MatchString(account) {
		return nil, errors.New("name the storage account, in small letters and digits, with ?account= or AZURE_STORAGE_ACCOUNT")
	}
	endpoint := strings.TrimSuffix(cmp.Or(params.Get("endpoint"), "https://"+account+".blob.core.windows.net"), "/") + "/"
	if key := os.Getenv("AZURE_STORAGE_KEY"); key != "" {
		cred, err := service.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("AZURE_STORAGE_KEY: %w", err)
		}
		return service.NewClientWithSharedKeyCredential(endpoint, cred, options)
	}
	if sas := os.Getenv("AZURE_STORAGE_SAS_TOKEN"); sas != "" {
		return service.NewClientWithNoCredential(endpoint+"?"+strings.TrimPrefix(sas, "?"), options)
	}
	if !strings.HasPrefix(strings.ToLower(endpoint), "https://") {
		return nil, errors.New("a token is sent only over https; use such an endpoint, or set AZURE_STORAGE_KEY")
	}
	cred, err := detect()
	if err != nil {
		return nil, err
	}
	p.login = remote.NewLogin(remote.Rediscover(sourceOf(cred), "AZURE_", func(context.Context) (remote.Source[string], error) {
		cred, err := detect()
		return sourceOf(cred), err
	}))
	options.PerRetryPolicies = []policy.Policy{bearer{p.login}}
	return service.NewClientWithNoCredential(endpoint, options)
}

func sourceOf(cred azcore.TokenCredential) remote.Source[string] {
	return func(ctx context.Context) (string, time.Time, error) {
		token, err := cred.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com/.default"}})
		return token.Token, token.ExpiresOn, err
	}
}

// bearer authorizes requests. The SDK's own policy logs in under the deadline of
// a request, and keeps a token that was refused with a 403.
type bearer struct{ login *remote.Login[string] }

func (b bearer) Do(r *policy.Request) (*http.Response, error) {
	token, err := b.login.Get(r.Raw().Context())
	if err != nil {
		return nil, err
	}
	r.Raw().Header.Set("Authorization", "Bearer "+token)
	return r.Next()
}

func (p *provider) Refused() { p.login.Refused() }

func (p *provider) Close() {
	p.login.Close()
	p.transport.Close()
}
