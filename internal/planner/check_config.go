package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jetbind/jetbind/binder"
	"github.com/jetbind/jetbind/internal/configfile"
	"github.com/jetbind/jetbind/internal/endpoint"
	"github.com/jetbind/jetbind/internal/subject"
	"github.com/jetbind/jetbind/internal/wire"
)

// maxNameBytes leaves room for the suffixes of the names that are derived from one.
const maxNameBytes = 200

func (p *Planner) checkConnections(problems *configfile.Problems) {
	if p.connection("") == nil {
		problems.Add("default_connection", "must name one of %s", p.connectionNames())
	}
	// A cluster is known by the user's own *nats.Conn, or else by its hosts.
	reachedBy := map[any]string{}
	for _, c := range p.connections {
		var cluster any = c.Conn
		if c.Conn == nil {
			cluster = c.checkServers(problems)
		}
		other, isTaken := reachedBy[cluster]
		if isTaken && cluster != "" {
			problems.Add(c.path+"servers", "are those of connection %s; each connection must reach its own cluster", other)
		}
		reachedBy[cluster] = c.name
		c.check(problems)
	}
}

// checkServers returns the set of hosts. It never quotes a URL, which may hold a password.
func (c *connection) checkServers(problems *configfile.Problems) string {
	if len(c.Servers) == 0 {
		problems.Add(c.path+"servers", "is required")
	}
	var hosts []string
	for i, server := range c.urls() {
		u, isValid := endpoint.Parse(server)
		switch {
		case server == "nats://":
			problems.Add(c.path+"servers", "entry %d is empty", i+1)
		case !isValid:
			problems.Add(c.path+"servers", "entry %d is not a URL such as nats://host:4222; a password in it must be percent-encoded", i+1)
		default:
			hosts = append(hosts, strings.ToLower(u.Hostname())+":"+cmp.Or(u.Port(), "4222"))
		}
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ",")
}

func (c *connection) check(problems *configfile.Problems) {
	c.checkCredentials(problems)
	checkName(problems, c.path+"domain", c.Domain)
	c.checkRegistry(problems)
	checkPrefix(problems, c.path+"inbox_prefix", c.InboxPrefix)
	for _, code := range c.Provisioning.IgnoreWarnings {
		if !binder.Code(code).CanWarn() {
			problems.Add(c.path+"provisioning.ignore_warnings", "%q is not the code of a warning", code)
		}
	}
	for _, s := range c.subscriptions {
		s.check(problems, c.path+s.key+".")
		s.stream.check(problems, c.path+s.stream.key+".")
	}
	c.dlq.check(problems, c.path+c.dlq.key+".")
	c.checkTopics(problems)
}

func (c *connection) checkCredentials(problems *configfile.Problems) {
	ways := []string{c.Auth.CredsFile, c.Auth.NKeyFile, c.Auth.Token, c.Auth.User}
	ways = slices.DeleteFunc(ways, func(way string) bool { return way == "" })
	if len(ways) > 1 {
		problems.Add(c.path+"auth", "set only one of creds_file, nkey_file, token and user")
	}
	if c.Auth.Password != "" && c.Auth.User == "" {
		problems.Add(c.path+"auth.user", "is required with a password")
	}
	if (c.TLS.CertFile == "") != (c.TLS.KeyFile == "") {
		problems.Add(c.path+"tls", "cert_file and key_file go together")
	}
}

func (p *Planner) checkTargets(problems *configfile.Problems) {
	for _, service := range slices.Sorted(maps.Keys(p.targets)) {
		target, path := p.targets[service], "targets."+service+"."
		checkServiceName(problems, "targets", service)
		if target.Connection != "" && p.connection(target.Connection) == nil {
			problems.Add(path+"connection", "%q is not one of %s", target.Connection, p.connectionNames())
		}
		for _, k := range kinds {
			b := k.block(target.blocks)
			checkPrefix(problems, path+k.key+".subject_prefix", b.SubjectPrefix)
			if service == p.service && b.SubjectPrefix != "" {
				problems.Add(path+k.key+".subject_prefix", "the service's own prefix is set at %s.subject_prefix", k.key)
			}
			for _, pattern := range b.Patterns {
				err := subject.ValidatePattern(pattern)
				if err != nil {
					problems.Add(path+k.key+".patterns", "%q is not a valid pattern: %v", pattern, err)
				}
			}
		}
	}
}

func checkServiceName(problems *configfile.Problems, key, name string) {
	err := wire.ValidateName(name)
	switch {
	case name == "":
		problems.Add(key, "is required")
	case err != nil:
		problems.Add(key, "%q is not a valid service name: %v", name, err)
	case len(name) > maxNameBytes:
		problems.Add(key, "is longer than %d bytes", maxNameBytes)
	}
}

// checkName checks a name that may be left out.
func checkName(problems *configfile.Problems, key, name string) {
	err := wire.ValidateName(name)
	if name != "" && err != nil {
		problems.Add(key, "%q is not a valid name: %v", name, err)
	}
}

// checkPrefix checks a prefix that may be left out.
func checkPrefix(problems *configfile.Problems, key, prefix string) {
	err := subject.ValidateLiteral(strings.TrimSuffix(prefix, "."))
	if prefix != "" && err != nil {
		problems.Add(key, "%q is not a valid prefix: %v", prefix, err)
	}
}
