package jetstream

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

const defaultConnection = "default"

// settings is a Config after inheritance and validation.
type settings struct {
	service           string
	connections       []*connectionSettings // by name
	defaultConnection string
	targets           map[string]TargetConfig
}

type connectionSettings struct {
	ConnectionConfig
	name string
	// key is what its keys start with in messages: "" or "connections.NAME.".
	key string
}

func (s *settings) connection(name string) *connectionSettings {
	for _, c := range s.connections {
		if c.name == cmp.Or(name, s.defaultConnection) {
			return c
		}
	}
	return nil
}

func (s *settings) connectionNames() string {
	var names []string
	for _, c := range s.connections {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

func resolve(cfg Config) (*settings, error) {
	var problems configfile.Problems
	problems.Check(cfg)
	s := &settings{service: cfg.Name, defaultConnection: cfg.DefaultConnection, targets: maps.Clone(cfg.Targets)}
	checkServiceName(&problems, "name", cfg.Name)

	if len(cfg.Connections) == 0 {
		s.connections = append(s.connections, inherit(cfg, defaultConnection, "", ConnectionConfig{}))
	} else if len(cfg.Servers) > 0 || cfg.Conn != nil {
		problems.Add("servers", "set either servers or connections, not both")
		cfg.Servers, cfg.Conn = nil, nil
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Connections)) {
		if err := wire.ValidateName(name); err != nil {
			problems.Add("connections", "%q is not a valid name: %v", name, err)
		}
		s.connections = append(s.connections, inherit(cfg, name, "connections."+name+".", cfg.Connections[name]))
	}

	if s.defaultConnection == "" {
		if s.defaultConnection = defaultConnection; len(s.connections) == 1 {
			s.defaultConnection = s.connections[0].name
		}
	}
	if s.connection("") == nil {
		problems.Add("default_connection", "must name one of %s", s.connectionNames())
	}
	seen := map[any]string{}
	for _, c := range s.connections {
		c.check(&problems, seen)
		for _, k := range kinds {
			k.check(&problems, c, cfg.Name)
			// The server would take 0 for no limit, the opposite of what it says.
			if limit := k.config(c).Consumer.MaxDeliver; limit != nil && *limit == 0 {
				problems.Add(c.key+k.key+".consumer.max_deliver", "is 0; write 1 for no retries, or -1 for no limit")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.targets)) {
		s.checkTarget(&problems, name)
	}
	return s, problems.Err(ErrInvalidConfig)
}

func inherit(root Config, name, key string, own ConnectionConfig) *connectionSettings {
	c := &connectionSettings{name: name, key: key}
	configfile.Overlay(&c.ConnectionConfig, root, "", nil)
	if own.Auth != (AuthConfig{}) {
		c.Auth = AuthConfig{}
	}
	configfile.Overlay(&c.ConnectionConfig, own, strings.TrimSuffix(key, "."), root.zeroed)
	if own.DLQ != nil {
		c.DLQ.Disabled = own.DLQ.Disabled
	}
	if c.Codec == nil {
		c.Codec = jsonCodec{}
	}
	c.Provisioning.Management = cmp.Or(c.Provisioning.Management, Auto)
	c.RPC.Mode = cmp.Or(c.RPC.Mode, RPCCore)
	if c.DLQ == nil {
		c.DLQ = &DLQConfig{Disabled: c.Provisioning.Management == Manual}
	}
	return c
}

func checkServiceName(problems *configfile.Problems, key, name string) {
	const longest = 200 // leaves room for the suffixes of derived names
	switch err := wire.ValidateName(name); {
	case name == "":
		problems.Add(key, "is required")
	case err != nil:
		problems.Add(key, "%q is not a valid service name: %v", name, err)
	case len(name) > longest:
		problems.Add(key, "is longer than %d bytes", longest)
	}
}

// check notes in seen what the connection reaches, to catch two that are one.
func (c *connectionSettings) check(problems *configfile.Problems, seen map[any]string) {
	var reaches any = c.Conn
	if c.Conn == nil {
		reaches = c.checkServers(problems)
	}
	if other, twice := seen[reaches]; twice && reaches != "" {
		problems.Add(c.key+"servers", "are those of connection %s; each connection must reach its own cluster", other)
	}
	seen[reaches] = c.name

	ways := 0
	for _, way := range []string{c.Auth.CredsFile, c.Auth.NKeyFile, c.Auth.Token, c.Auth.User} {
		ways += min(len(way), 1)
	}
	if ways > 1 {
		problems.Add(c.key+"auth", "set only one of creds_file, nkey_file, token and user")
	}
	if c.Auth.Password != "" && c.Auth.User == "" {
		problems.Add(c.key+"auth.user", "is required with a password")
	}
	if (c.TLS.CertFile == "") != (c.TLS.KeyFile == "") {
		problems.Add(c.key+"tls", "cert_file and key_file go together")
	}
	if err := wire.ValidateName(c.Domain); c.Domain != "" && err != nil {
		problems.Add(c.key+"domain", "%q is not valid: %v", c.Domain, err)
	}
	checkRegistry(problems, c)
	checkPrefix(problems, c.key+"inbox_prefix", c.InboxPrefix)
	for _, code := range c.Provisioning.IgnoreWarnings {
		if !binder.Code(code).CanWarn() {
			problems.Add(c.key+"provisioning.ignore_warnings", "%q is not the code of a warning", code)
		}
	}
}

// checkServers returns the set of hosts. It never quotes a URL, which may hold a password.
func (c *connectionSettings) checkServers(problems *configfile.Problems) string {
	if len(c.Servers) == 0 {
		problems.Add(c.key+"servers", "is required")
	}
	var hosts []string
	for i, server := range c.urls() {
		if server == "nats://" {
			problems.Add(c.key+"servers", "entry %d is empty", i+1)
			continue
		}
		u, err := url.Parse(server)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") ||
			!slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) {
			problems.Add(c.key+"servers", "entry %d is not a URL such as nats://host:4222; a password in it must be percent-encoded", i+1)
			continue
		}
		hosts = append(hosts, strings.ToLower(u.Hostname())+":"+cmp.Or(u.Port(), "4222"))
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ",")
}

// urls reads an entry as NATS_URL is read: several URLs, whose scheme is optional.
func (c *connectionSettings) urls() []string {
	var urls []string
	for _, entry := range c.Servers {
		for server := range strings.SplitSeq(entry, ",") {
			if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
				server = "nats://" + server
			}
			urls = append(urls, server)
		}
	}
	return urls
}

func checkPrefix(problems *configfile.Problems, key, prefix string) {
	if err := subject.ValidateLiteral(strings.TrimSuffix(prefix, ".")); prefix != "" && err != nil {
		problems.Add(key, "%q is not a valid prefix: %v", prefix, err)
	}
}

func (s *settings) checkTarget(problems *configfile.Problems, name string) {
	key, t := "targets."+name+".", s.targets[name]
	checkServiceName(problems, "targets", name)
	if t.Connection != "" && s.connection(t.Connection) == nil {
		problems.Add(key+"connection", "%q is not one of %s", t.Connection, s.connectionNames())
	}
	for _, k := range kinds {
		if k.target == nil {
			continue
		}
		route := k.target(t)
		checkPrefix(problems, key+k.key+".subject_prefix", route.SubjectPrefix)
		if name == s.service && route.SubjectPrefix != "" {
			problems.Add(key+k.key+".subject_prefix", "the service's own prefix is set at %s.subject_prefix", k.key)
		}
		for _, pattern := range route.Patterns {
			if err := subject.ValidatePattern(pattern); err != nil {
				problems.Add(key+k.key+".patterns", "%q is not a valid pattern: %v", pattern, err)
			}
		}
	}
}

func (c *connectionSettings) critical() bool { return c.Critical == nil || *c.Critical }

func isTrue(b *bool) bool { return b != nil && *b }
