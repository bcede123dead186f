package allocator

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorm-idgen/idgen/strategies"
)

// closeTimeout is how long Close waits for requests in flight, and then for releases.
const closeTimeout = time.Second

const workerIdleTimeout = 100 * time.Millisecond

// Settings are those of idgen.Config, with the defaults filled in. The hooks may be nil.
type Settings struct {
	Timeout   time.Duration
	Logger    *slog.Logger
	OnReserve func(strategies.Reservation)
	OnWait    func(ctx context.Context, sequence string) (done func(error))
}

// Runtime is the settings and the lifetime that a plugin's allocators share.
type Runtime struct {
	Settings
	closed   chan struct{}
	isClosed atomic.Bool // the same, and quicker to ask
	// Shared requests run on this context, so they outlive the caller that started them.
	ctx    context.Context
	cancel context.CancelFunc
	// Validations reserve nothing, so Close cancels them without a grace period.
	validationCtx     context.Context
	cancelValidations context.CancelFunc
	validators        sync.Map // a *validator for each CacheValidator.StoreID

	mu      sync.Mutex // orders workers.Add before Close's wait
	workers sync.WaitGroup

	idleWorkers chan func()
}

// NewRuntime returns a runtime.
func NewRuntime(settings Settings) *Runtime {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Runtime{Settings: settings, closed: make(chan struct{}), ctx: ctx, cancel: cancel, idleWorkers: make(chan func())}
	r.validationCtx, r.cancelValidations = context.WithCancel(ctx)
	return r
}

// IsClosed reports whether Close has been called.
func (r *Runtime) IsClosed() bool { return r.isClosed.Load() }

// Close fails the callers that wait, ends all work, and gives back the sequences' unused keys.
// It must be called only once.
func (r *Runtime) Close(sequences func() []*Sequence) {
	r.mu.Lock()
	r.isClosed.Store(true)
	close(r.closed)
	r.mu.Unlock()
	r.cancelValidations()
	// A request that is cut off may still have reserved keys, which then cannot be given back.
	grace := time.AfterFunc(closeTimeout, r.cancel)
	r.workers.Wait()
	grace.Stop()
	r.cancel()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, s := range sequences() {
		s.release(ctx)
	}
}

// beginWork registers work that Close must wait for. It reports false once closed.
func (r *Runtime) beginWork() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.IsClosed() {
		return false
	}
	r.workers.Add(1)
	return true
}

// spawn runs work in the background. It reports false once closed.
func (r *Runtime) spawn(work func()) bool {
	if !r.beginWork() {
		return false
	}
	select {
	case r.idleWorkers <- work:
	default:
		go r.runWorker(work)
	}
	return true
}

// runWorker runs work, and then more for as long as it keeps arriving. A new goroutine for each
// request would have to grow its stack each time, which costs a create about a tenth.
func (r *Runtime) runWorker(work func()) {
	for {
		work()
		r.workers.Done()
		select {
		case work = <-r.idleWorkers:
		case <-time.After(workerIdleTimeout):
			return
		case <-r.closed:
			return
		}
	}
}

// Run runs work that serves one caller only, under that caller's deadline or the default one.
func (r *Runtime) Run(ctx context.Context, work func(context.Context) error) error {
	if !r.beginWork() {
		return strategies.ErrClosed
	}
	defer r.workers.Done()
	ctx, cancel := r.withDeadline(ctx, time.Now())
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	return work(ctx)
}

// withDeadline gives ctx the default deadline, counted from start, unless it has one.
func (r *Runtime) withDeadline(ctx context.Context, start time.Time) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, start.Add(r.Timeout))
}

// callSafely runs a user's code, often on a goroutine where the user could not recover.
func callSafely(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
