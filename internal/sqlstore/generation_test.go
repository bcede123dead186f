package sqlstore

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestGenerationIsCurrent(t *testing.T) {
	single := Generation{Server{InstanceID: "1:1002", origin: origin{started: 1000}}, ParseTableIdentity("500 7 /")}
	galera := Generation{Server{InstanceID: "1:1000", origin: origin{1000, "c"}}, ParseTableIdentity("500 0 /c")}
	for name, test := range map[string]struct {
		generation        Generation
		instanceID, table string
		isCurrent         bool
	}{
		"same":                      {single, "1:1002", "500 7 /", true},
		"never recorded":            {single, "", "", true},
		"moved by UUID_SHORT":       {single, "1:1000", "500 7 /", true},
		"table id is unknown":       {single, "1:1002", "500 0 /", true},
		"restarted":                 {single, "1:999", "500 7 /", false},
		"other server":              {single, "2:1002", "500 7 /", false},
		"marked as lost":            {single, LostInstanceID, "500 7 /", false},
		"table is newer":            {single, "1:1002", "499 7 /", false},
		"table has another id":      {single, "1:1002", "500 6 /", false},
		"recorded by a newer node":  {galera, "2:1005", "600 0 /c", true},
		"recorded by an older node": {galera, "2:999", "500 0 /c", false},
		"other cluster":             {galera, "1:1000", "500 0 /d", false},
	} {
		require.Equal(t, test.isCurrent, test.generation.IsCurrent(test.instanceID, ParseTableIdentity(test.table)), name)
	}
	require.Equal(t, "2:1005", galera.Server.InstanceIDToRecord("2:1005"))
	require.Equal(t, "600 0 /c", galera.Table.Supersede(ParseTableIdentity("600 0 /c")).String())
}

func TestAddressThatReturnsToAServerIsABalancer(t *testing.T) {
	var history servers
	require.NoError(t, history.recordServer(Server{InstanceID: "a"}))
	require.NoError(t, history.recordServer(Server{InstanceID: "b"}))
	require.ErrorIs(t, history.recordServer(Server{InstanceID: "a"}), errBalanced)
}

func TestIDThatWasCachedBeforeATruncateIsNoSignOfALoss(t *testing.T) {
	stale, current := ParseTableIdentity("1799328253 1476 /"), ParseTableIdentity("1799328253 1478 /")
	require.True(t, current.IsRecreatedSince(stale))
	require.False(t, stale.IsRecreatedSince(current))
	require.Equal(t, current, stale.Supersede(current))
	require.True(t, ParseTableIdentity("0 5 /").IsRecreatedSince(ParseTableIdentity("0 9 /")), "PostgreSQL reuses file numbers")
}
