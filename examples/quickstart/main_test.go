package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestOnEmbeddedStores(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, "", ""))
	require.Contains(t, out.String(), "1000 rows in 4 tables, 1000 distinct keys")
	require.Regexp(t, `invoice INV-\d{4}-000001`, out.String())
}

func TestTwiceOnRealServers(t *testing.T) {
	dsn, addr := testenv.NewDatabase(t, testenv.MySQL).DSN(), testenv.StartRedis(t).Addr
	var out strings.Builder
	require.NoError(t, run(&out, dsn, addr))
	require.NoError(t, run(&out, dsn, addr))
	require.Contains(t, out.String(), "2000 rows in 4 tables, 2000 distinct keys")
	require.Regexp(t, `invoice INV-\d{4}-000002`, out.String())
}
