package idgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/google/uuid"

	"github.com/gorm-idgen/idgen/callbacks"
	"github.com/gorm-idgen/idgen/internal/allocator"
	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/field"
	"github.com/gorm-idgen/idgen/internal/gormbackend"
	"github.com/gorm-idgen/idgen/internal/maxkey"
	"github.com/gorm-idgen/idgen/internal/uuidgen"
	"github.com/gorm-idgen/idgen/strategies"
)

const pluginName = "idgen"

// Config holds the settings. A zero field means the default.
type Config struct {
	// Timeout limits each request to a store, and the wait of a caller whose context has no
	// deadline. Default: 5 s.
	Timeout time.Duration
	// Logger gets warnings that no caller can be told: a failed refill, a primary that was passed
	// over, a jump. Default: slog.Default().
	Logger *slog.Logger
	// OnReserve is called after each request to a store, for metrics. It must be quick, safe for
	// concurrent use, and must not take keys or close the plugin.
	OnReserve func(Reservation)
	// OnWait is called when a caller starts to wait for a store, with that caller's context, for
	// tracing. Its result, unless nil, is called with the outcome. The rules of OnReserve apply.
	OnWait func(ctx context.Context, sequence string) (done func(error))
}

// Plugin fills tagged fields on any number of databases. It is safe for concurrent use.
type Plugin struct {
	strategies  map[string]strategies.Strategy
	err         error // what is wrong with the arguments of New
	runtime     *allocator.Runtime
	chain       *callbacks.Chain
	scanner     *maxkey.Scanner
	generateIDs func(version uuid.Version, count int, yield func(int, uuidgen.Key)) error
	close       func() error

	mu     sync.Mutex              // never held during I/O
	stores map[string]*field.Store // by the name of their sequence
}

// New returns a plugin with default settings that offers the given strategies, and uuid, ulid, typeid
// and nanoid. It does no I/O; db.Use reports what is wrong. The plugin owns the strategies from here on.
func New(list ...strategies.Strategy) *Plugin { return Config{}.New(list...) }

// New returns a plugin with these settings.
func (c Config) New(list ...strategies.Strategy) *Plugin {
	c.Timeout, c.Logger = cmp.Or(c.Timeout, 5*time.Second), cmp.Or(c.Logger, slog.Default())
	p := &Plugin{
		strategies:  map[string]strategies.Strategy{},
		runtime:     allocator.NewRuntime(allocator.Settings(c)),
		scanner:     maxkey.NewScanner(c.Logger),
		generateIDs: uuidgen.Random.GenerateIDs,
		stores:      map[string]*field.Store{},
	}
	if c.Timeout < 0 {
		p.err = fmt.Errorf("idgen: the Timeout %v is negative", c.Timeout)
	}
	var closers []func() error
	var transactional []gormbackend.TransactionalCounter
	for _, s := range list {
		if v := reflect.ValueOf(s); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			p.err = errors.Join(p.err, errors.New("idgen: a strategy passed to New is nil"))
			continue
		}
		if err := p.add(s); err != nil {
			p.err = errors.Join(p.err, fmt.Errorf("idgen: %s: %w", s.Name(), err))
		}
		source, _ := s.Open(strategies.Spec{Prefix: defaultPrefix}) // a tag that uses the strategy reports the error
		builtIn := backend.Get(source)
		if counters := gormbackend.Get(source).Transactional; counters != nil {
			counters.SetTimeout(c.Timeout)
			transactional = append(transactional, counters)
		}
		if builtIn.GenerateIDs != nil {
			p.generateIDs = builtIn.GenerateIDs
		}
		if closer, isCloser := s.(io.Closer); isCloser {
			closers = append(closers, closer.Close)
		} else if builtIn.Close != nil {
			closers = append(closers, builtIn.Close)
		}
	}
	p.chain = callbacks.New(p.bind, transactional)
	p.close = sync.OnceValue(func() (err error) {
		p.runtime.Close(p.listSequences)
		p.scanner.Close()
		for _, closeStrategy := range closers {
			err = errors.Join(err, closeStrategy())
		}
		return err
	})
	return p
}

var strategyName = regexp.MustCompile(`^[a-z][\w.-]*$`)

func (p *Plugin) add(s strategies.Strategy) error {
	name := strings.ToLower(s.Name())
	if !strategyName.MatchString(name) {
		return errors.New("a strategy's name is a letter followed by letters, digits, dots, dashes and underscores")
	}
	if storeless[name] != nil || p.strategies[name] != nil {
		return errors.New("two strategies have this name (set Name in the Config of one)")
	}
	p.strategies[name] = s
	if checked, ok := s.(interface{ Validate() error }); ok {
		return checked.Validate()
	}
	return nil
}

// Name implements gorm.Plugin.
func (p *Plugin) Name() string { return pluginName }

// Initialize implements gorm.Plugin: db.Use calls it. It only registers callbacks.
func (p *Plugin) Initialize(db *gorm.DB) error {
	if err := p.usable(); err != nil {
		return err
	}
	p.scanner.AddDatabase(db)
	return p.chain.Register(db)
}

// Close stops background work and releases what the strategies opened. It never closes the
// caller's clients. Later requests for keys fail with ErrClosed. It may be called more than once.
func (p *Plugin) Close() error { return p.close() }

func (p *Plugin) usable() error {
	if p.runtime.IsClosed() {
		return fmt.Errorf("idgen: %w", ErrClosed)
	}
	return p.err
}

// Tag gives a tag to a field of a type that cannot be edited, such as a generated one. field is the
// Go name or the column. The tag is checked like a written one. Call Tag before the model's first
// use, which includes Validate.
func (p *Plugin) Tag(model any, field, tag string) error {
	if err := p.usable(); err != nil {
		return err
	}
	return p.chain.Tag(model, field, tag, sameTag)
}

// Fill sets the empty keys of value, which is anything that db.Create takes, without inserting it.
// Use it to choose a table by the key, or to keep one key across the retries of a create. Fields
// that a key depends on (shard, from) must be set already. db must have the plugin.
func Fill(db *gorm.DB, value any) error {
	p, err := pluginOf(db)
	if err != nil {
		return err
	}
	return p.chain.Fill(db, value)
}

// Validate checks the tags and field types of models and of their associations, without any I/O.
// Call it at start-up, so that a mistake does not wait for the first create. db must have the plugin.
func Validate(db *gorm.DB, models ...any) error {
	p, err := pluginOf(db)
	if err != nil {
		return err
	}
	for _, model := range models {
		err = errors.Join(err, p.chain.Validate(db, model))
	}
	return err
}

func pluginOf(db *gorm.DB) (*Plugin, error) {
	if db == nil || db.Config == nil {
		return nil, errors.New("idgen: the *gorm.DB is nil")
	}
	p, ok := db.Plugins[pluginName].(*Plugin)
	if !ok {
		return nil, errors.New("idgen: the database does not have the plugin (call db.Use first)")
	}
	return p, db.Error
}
