// Package snippets has the names that the snippets in the docs take for granted.
package snippets

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/glebarez/sqlite"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/redisid"
	"github.com/gorm-idgen/idgen/strategies/segment"
	"github.com/gorm-idgen/idgen/strategies/snowflake"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

type Order struct{ ID, UserID int64 }

var (
	ctx        context.Context
	db, metaDB *gorm.DB
	rdb        *redis.Client
	ids        *idgen.Plugin
	order      Order
	dsn        string
	err        error
	t          *testing.T
	tableOf    func(int64) string
)
