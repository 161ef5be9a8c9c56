package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/serve"
	"github.com/slatekv/slatekv/internal/tool/settings"
)

// serveFlags are those of the serve command.
type serveFlags struct {
	listen, peerListen, tokenFile string
	credentials                   serve.Credentials
	server                        serve.Options
	node                          cluster.Options
}

func (t *tool) serve() *cobra.Command {
	f := serveFlags{server: serve.Options{MaxRequest: serve.DefaultMaxRequest}}
	cmd := &cobra.Command{
		Use:   "serve URL",
		Short: "Answer gRPC, JSON and plain HTTP until stopped",
		Long: `Serve a database as gRPC, as JSON, and at /kv/KEY, until SIGTERM or Ctrl-C.

Run it several times with one URL for failover: every node takes reads and writes.
On loopback it needs no token. On any other address it needs TLS, and a token or
client certificates.`,
		Example: "  slatekv serve ./data\n" +
			"  slatekv serve s3://bucket/app --listen 0.0.0.0:7480 --token-file token --tls-cert cert.pem --tls-key key.pem",
		Args: arguments(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmpty(cmd, "token-file", "tls-cert", "tls-key", "client-ca", "peer-listen", "advertise"); err != nil {
				return err
			}
			return withAdvice(cmd, t.runServer(cmd.Context(), args[0], f))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "127.0.0.1:7480", "serve clients at this `ADDRESS`; a bare port means loopback")
	flags.Var((*settings.Path)(&f.tokenFile), "token-file", "require one of the tokens in this `FILE` (default $SLATEKV_TOKEN)")
	flags.Var((*settings.Path)(&f.credentials.CertFile), "tls-cert", "serve TLS with the certificate in this `FILE`")
	flags.Var((*settings.Path)(&f.credentials.KeyFile), "tls-key", "read that certificate's private key from this `FILE`")
	flags.Var((*settings.Path)(&f.credentials.ClientCAFile), "client-ca", "require client certificates signed by an authority in this `FILE`")
	flags.StringVar(&f.peerListen, "peer-listen", "", "serve other nodes at this `ADDRESS` (default a free port on the host of --listen)")
	flags.StringVar(&f.node.Advertise, "advertise", "", "tell other nodes to reach this one at this `HOST`, or HOST:PORT")
	flags.DurationVar(&f.node.LocalReads, "local-reads", 0, "answer reads without asking the writer, at most this `DURATION` stale")
	flags.Var((*settings.Size)(&f.server.MaxRequest), "max-request", "refuse a request above this `SIZE`; all together may hold 8 times that")
	flags.DurationVar(&f.server.DrainDelay, "drain-delay", 0, "after SIGTERM, go on serving for this `DURATION` while /readyz fails")
	return with(cmd, t.rowWriterFlags)
}

func (t *tool) runServer(ctx context.Context, url string, f serveFlags) (err error) {
	if f.server.MaxRequest < 64<<10 || f.server.MaxRequest > db.MaxBatchSize {
		return errors.New("--max-request must be between 64KiB and 256MiB")
	}
	if f.credentials.Tokens, err = readTokens(f.tokenFile); err != nil {
		return err
	}
	if f.server.Access, err = serve.NewAccess(listenAddress(f.listen), f.credentials); err != nil {
		return err
	}
	// Listening comes first, so that a port in use disturbs no database.
	listener, err := f.server.Access.Listen()
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	host, _, _ := net.SplitHostPort(listenAddress(f.listen)) // NewAccess has parsed it
	f.peerListen = listenAddress(cmp.Or(f.peerListen, net.JoinHostPort(host, "0")))

	if f.node.Options, err = t.nodeOptions(ctx, url); err != nil {
		return err
	}
	d, err := cluster.Open(ctx, url, f.peerListen, &f.node)
	if err != nil {
		return err
	}
	f.server.Name, f.server.Logger, f.server.LocalReads = withoutSecrets(url), f.node.Logger, f.node.LocalReads
	f.node.Logger.Info("serving", "address", listener.Addr().String(), "role", d.Stats().Role)
	return closeAfter(ctx, serve.New(d, f.server).Serve(ctx, listener), d.Close)
}

// nodeOptions are the settings as they stand, since a server is the database's own program.
// But like any command it replaces no live writer, and changes no key, unless it is told to.
func (t *tool) nodeOptions(ctx context.Context, url string) (db.Options, error) {
	s, err := t.settings()
	if err != nil {
		return db.Options{}, err
	}
	o, err := s.DB()
	if err != nil {
		return db.Options{}, err
	}
	o.RefuseLiveWriter, o.Generation = !t.takeover, cmp.Or(t.generation, o.Generation)
	if o.Keyring == nil && t.encrypt {
		return *o, errEncryptWithoutKey
	} else if o.Keyring == nil {
		return *o, nil
	}
	info, err := db.Describe(ctx, url, o)
	if errors.Is(err, db.ErrNoDatabase) {
		return *o, nil
	} else if err == nil {
		o.Keyring, err = t.keepKey(o.Keyring, info.Settings.KeyID)
	}
	return *o, err
}

// readTokens takes them from a file or the environment, since arguments show in the process list.
func readTokens(file string) (string, error) {
	tokens, required := os.LookupEnv("SLATEKV_TOKEN")
	if file != "" {
		text, err := os.ReadFile(file)
		if err != nil {
			// The path is left out, since it may be a token that was given by mistake.
			return "", fmt.Errorf("cannot read the file that --token-file names: %w", errors.Unwrap(err))
		}
		tokens, required = string(text), true
	}
	if required && strings.TrimSpace(tokens) == "" {
		return "", errors.New("the token, from --token-file or SLATEKV_TOKEN, is empty")
	}
	return tokens, nil
}
