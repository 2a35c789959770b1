package dlq

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReasonsAreOneGroupOnlyIfTheyDifferInParticulars(t *testing.T) {
	t.Parallel()
	causes := [][]string{
		{"save order 17: dial tcp 10.0.4.17:5432: refused", "save order 503: dial tcp 10.0.4.17:5432: refused"},
		{"save order 17: dial tcp 10.0.4.18:5432: refused"},
		{"read tcp 10.0.0.5:54321->10.0.4.17:5432: reset", "read tcp 10.0.0.6:40001->10.0.4.17:5432: reset"},
		{"read tcp 10.0.0.5:54321->10.0.4.18:5432: reset"},
		{`Post "https://pay.example.com/orders/1": EOF`, `Post "https://user:***@pay.example.com/orders/2?a=b": EOF`},
		{`Post "https://tax.example.com/orders/1": EOF`},
		{"GET http://api1/orders/1 failed", "GET http://api1/orders/2 failed"},
		{"GET http://api2/orders/1 failed"},
		{"lookup db1: no such host"}, {"lookup db2: no such host"},
		{"db-1.internal is down"}, {"db-2.internal is down"},
		{"order 1: HTTP 401", "order 2: HTTP 401"}, {"order 1: HTTP 503"},
		{"HTTP/1.1 401"}, {"HTTP/1.1 503"},
		{"status=401"}, {"status=503"}, {"status:401"}, {"status:503"},
		{"responded with 401"}, {"responded with 503"},
		{"tax: 401 Unauthorized"}, {"tax: 503 Service Unavailable"}, {"tax: 404 Not Found"},
		{"failed (SQLSTATE 23505)"}, {"failed (SQLSTATE 42P01)"},
		{`no user "Zoë" (a@example.com).`, `no user "Al" (b@example.org).`},
		{"job 0b9e4c1e-aaaa-4bbb-cccc-ddddeeeeffff took 1.5s", "job 7 took 20ms"},
		{"no file invoice-17.pdf for user:12", "no file invoice-18.pdf for user:13"},
		{`panic: boom\ngoroutine 7 main.f`, `panic: boom\ngoroutine 8 main.g`},
		{`failed\nthe disk is full`}, {`failed\nthe disk is gone`},
		{"context deadline exceeded"}, {"charge: context deadline exceeded"}, {""}, {`a lone " stays`},
	}
	seen := map[groupID]string{}
	for _, reasons := range causes {
		group := groupOf("orders", reasons[0])
		for _, reason := range reasons {
			assert.Equal(t, group, groupOf("orders", reason), "%s has the shape %s", reason, appendShape(nil, reason))
		}
		assert.NotContains(t, seen, group, "%s is taken for %s", reasons[0], seen[group])
		seen[group] = reasons[0]
		assert.NotEqual(t, group, groupOf("billing", reasons[0]))
	}
}

func FuzzShape(f *testing.F) {
	f.Add(`"a" 1. -@- \n "x://" //:`)
	f.Add("\xff\"")
	f.Fuzz(func(t *testing.T, reason string) {
		assert.LessOrEqual(t, len(appendShape(nil, reason)), len(reason))
	})
}
