package network_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetbind/jetbind/internal/dev/e2e"
	"github.com/jetbind/jetbind/internal/dev/testbed"
	"github.com/jetbind/jetbind/jetstream"
)

// guardedNode starts a server that the test's own client could not log in to.
func guardedNode(t *testing.T, config string) *testbed.Node {
	t.Helper()
	node, err := testbed.NewNode(t.TempDir(), "solo", config)
	require.NoError(t, err)
	t.Cleanup(node.Stop)
	require.NoError(t, node.Start())
	return node
}

// guardedService is an orders service that is not yet started.
type guardedService struct {
	*jetstream.Module
	seen e2e.Recorder[e2e.Order]
}

func newGuardedService(t *testing.T, node *testbed.Node, edit func(*jetstream.Config)) *guardedService {
	t.Helper()
	cfg := jetstream.Config{Name: "orders", Servers: []string{node.URL()}}
	e2e.Quietly(&cfg)
	edit(&cfg)
	m, err := jetstream.NewModule(cfg)
	require.NoError(t, err)
	s := &guardedService{Module: m}
	e2e.OrderCreated.Handle(m, s.seen.Handle)
	return s
}

func (s *guardedService) requireWorking(t *testing.T) {
	t.Helper()
	e2e.AwaitReadiness(t, s.Module, true)
	before := len(s.seen.All())
	_, err := e2e.OrderCreated.Publish(t.Context(), s.Target("orders"), e2e.Order{ID: 1})
	require.NoError(t, err)
	s.seen.Await(t, before+1)
}

// replaceFile is atomic, as a mounted secret's update is.
func replaceFile(t *testing.T, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path+".new", data, 0o600))
	require.NoError(t, os.Rename(path+".new", path))
}

// issueCertificates writes a new authority, and a pair that serves both ends.
func issueCertificates(t *testing.T, files jetstream.TLSConfig) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	holder := &x509.Certificate{
		Subject: pkix.Name{CommonName: "holder"}, NotAfter: authority.NotAfter, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for path, certificate := range map[string]*x509.Certificate{files.CAFile: authority, files.CertFile: holder} {
		der, err := x509.CreateCertificate(rand.Reader, certificate, authority, &key.PublicKey, key)
		require.NoError(t, err)
		replaceFile(t, path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	replaceFile(t, files.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func TestTLSAndMutualTLSWithCertificatesThatRotate(t *testing.T) {
	t.Parallel()
	for _, mutual := range []bool{false, true} {
		t.Run(fmt.Sprint("mutual ", mutual), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			files := jetstream.TLSConfig{CAFile: filepath.Join(dir, "ca"), CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key")}
			issueCertificates(t, files)
			node := guardedNode(t, fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: %v, timeout: 20 }", files.CertFile, files.KeyFile, files.CAFile, mutual))
			with := func(tls jetstream.TLSConfig) *guardedService {
				return newGuardedService(t, node, func(cfg *jetstream.Config) { cfg.TLS = tls })
			}
			assert.ErrorContains(t, with(jetstream.TLSConfig{}).Start(t.Context()), "certificate")

			s := with(jetstream.TLSConfig{CAFile: files.CAFile})
			if mutual {
				require.Error(t, s.Start(t.Context()))
				s = with(files)
			}
			require.NoError(t, s.Start(t.Context()))
			defer func() { assert.NoError(t, s.Stop(t.Context())) }()
			s.requireWorking(t)

			node.Stop()
			e2e.AwaitReadiness(t, s.Module, false)
			issueCertificates(t, files)
			require.NoError(t, node.Start())
			s.requireWorking(t)
		})
	}
}

// operatorMode returns a server config with one account, and what issues its creds.
func operatorMode(t *testing.T) (config string, issue func(expires time.Time) []byte) {
	t.Helper()
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		keys, err := create()
		require.NoError(t, err)
		public, err := keys.PublicKey()
		require.NoError(t, err)
		return keys, public
	}
	sign := func(claims jwt.Claims, keys nkeys.KeyPair) string {
		token, err := claims.Encode(keys)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := pair(nkeys.CreateOperator)
	account, accountID := pair(nkeys.CreateAccount)
	_, systemID := pair(nkeys.CreateAccount)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: -1, MemoryStorage: -1, Streams: -1, Consumer: -1}
	config = fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%[2]s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator))
	return config, func(expires time.Time) []byte {
		user, userID := pair(nkeys.CreateUser)
		claims := jwt.NewUserClaims(userID)
		claims.Expires = expires.Unix()
		seed, err := user.Seed()
		require.NoError(t, err)
		creds, err := jwt.FormatUserConfig(sign(claims, account), seed)
		require.NoError(t, err)
		return creds
	}
}

func TestAnExpiredCredsFileIsRetriedUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	config, issue := operatorMode(t)
	node, path := guardedNode(t, config), filepath.Join(t.TempDir(), "orders.creds")
	s := newGuardedService(t, node, func(cfg *jetstream.Config) { cfg.Auth.CredsFile = path })
	var refusals atomic.Int32
	s.Observe(jetstream.Hooks{OnError: func(string, error) { refusals.Add(1) }})
	replaceFile(t, path, issue(time.Now().Add(6*time.Second)))
	require.NoError(t, s.Start(t.Context()))
	defer func() { assert.NoError(t, s.Stop(t.Context())) }()

	e2e.Eventually(t, "several reconnects are refused", func() bool { return refusals.Load() >= 4 })
	h := s.Health()
	assert.True(t, h.Live && !h.Ready)
	assert.Contains(t, h.Connections[0].Reason, "Authorization Violation", "health says why")
	replaceFile(t, path, issue(time.Now().Add(time.Hour)))
	s.requireWorking(t)
}
