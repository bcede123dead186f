package gormcompat

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
)

func TestAbandonedConnectsAreBounded(t *testing.T) {
	t.Parallel()
	server := testenv.StartSQL(t, testenv.Postgres)
	proxy := testenv.StartProxy(t, server.Addr)
	connector, err := pq.NewConnector(server.NewDatabase(t).At(proxy.Addr).DSN())
	require.NoError(t, err)
	pool := sql.OpenDB(connector)
	t.Cleanup(func() { _ = pool.Close() })

	proxy.Hold(true, true)
	testenv.WaitUntil(t, "the limit", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		_, err := Connector(pool).Connect(ctx)
		require.Error(t, err)
		if ctx.Err() != nil {
			return err
		}
		require.ErrorContains(t, err, "64 connection attempts")
		return nil
	})

	proxy.Hold(false, false)
	testenv.WaitUntil(t, "a connection", func() error {
		conn, err := Connector(pool).Connect(t.Context())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
