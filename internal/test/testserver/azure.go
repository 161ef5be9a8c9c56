package testserver

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"time"
)

const azureAccount, azureSecret = "testaccount", "testsecret"

var azureKey = base64.StdEncoding.EncodeToString([]byte(azureSecret))

// Azure returns the azblob:// URL of a container on a new azurite-blob process.
func Azure(t testing.TB) string {
	t.Helper()
	env := []string{"AZURITE_ACCOUNTS=" + azureAccount + ":" + azureKey}
	endpoint := start(t, "azurite-blob", "/", env, func(port, _ string) []string {
		return []string{"--blobHost", "127.0.0.1", "--blobPort", port, "--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"}
	})
	// Signed by hand, so that tests of other stores need not compile the Azure SDK.
	const path, version = "/" + azureAccount + "/" + Bucket, "2021-12-02"
	r, err := http.NewRequest(http.MethodPut, endpoint+path+"?restype=container", nil)
	must(t, err)
	date := time.Now().UTC().Format(http.TimeFormat)
	mac := hmac.New(sha256.New, []byte(azureSecret))
	fmt.Fprintf(mac, "PUT\n\n\n\n\n\n\n\n\n\n\n\nx-ms-date:%s\nx-ms-version:%s\n/%s%s\nrestype:container", date, version, azureAccount, path)
	r.Header.Set("X-Ms-Date", date)
	r.Header.Set("X-Ms-Version", version)
	r.Header.Set("Authorization", "SharedKey "+azureAccount+":"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	send(t, r)
	return UseAzure(t, endpoint)
}

// UseAzure gives the environment a shared key alone, and returns the URL of the
// container at endpoint.
func UseAzure(t testing.TB, endpoint string) string {
	clearEnv(t, "AZURE_")
	t.Setenv("AZURE_STORAGE_ACCOUNT", azureAccount)
	t.Setenv("AZURE_STORAGE_KEY", azureKey)
	return "azblob://" + Bucket + "?endpoint=" + endpoint + "/" + azureAccount
}
