import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.Map;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.opensearch.Version;
import org.opensearch.cluster.node.DiscoveryNode;
import org.opensearch.common.network.NetworkService;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.util.PageCacheRecycler;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.core.action.ActionListener;
import org.opensearch.core.common.io.stream.NamedWriteableRegistry;
import org.opensearch.core.indices.breaker.CircuitBreakerService;
import org.opensearch.core.rest.RestStatus;
import org.opensearch.plugins.ActionPlugin;
import org.opensearch.plugins.NetworkPlugin;
import org.opensearch.plugins.Plugin;
import org.opensearch.rest.BytesRestResponse;
import org.opensearch.rest.RestChannel;
import org.opensearch.rest.RestHandler;
import org.opensearch.rest.RestRequest;
import org.opensearch.telemetry.tracing.Tracer;
import org.opensearch.threadpool.ThreadPool;
import org.opensearch.transport.TcpChannel;
import org.opensearch.transport.TcpServerChannel;
import org.opensearch.transport.TcpTransport;
import org.opensearch.transport.Transport;
import org.opensearch.transport.client.node.NodeClient;

/** Closes a single node to other users: HTTP needs a password, and there is no transport port. */
public final class Guard extends Plugin implements ActionPlugin, NetworkPlugin {
    private static final String TRANSPORT = "unbound";

    /** The whole value that the Authorization header must have. */
    private final byte[] expected;

    public Guard(Settings settings, Path config) throws IOException {
        expected = Files.readAllBytes(config.resolve("authorization"));
    }

    @Override
    public UnaryOperator<RestHandler> getRestHandlerWrapper(ThreadContext context) {
        return handler -> new RestHandler.Wrapper(handler) {
            @Override
            public void handleRequest(RestRequest request, RestChannel channel, NodeClient client) throws Exception {
                String given = request.header("Authorization");
                if (given != null && MessageDigest.isEqual(given.getBytes(StandardCharsets.UTF_8), expected)) {
                    super.handleRequest(request, channel, client);
                    return;
                }
                var refusal = new BytesRestResponse(RestStatus.UNAUTHORIZED, "The password is missing or wrong.");
                refusal.addHeader("WWW-Authenticate", "Basic realm=\"leafscar\"");
                channel.sendResponse(refusal);
            }
        };
    }

    @Override
    public Settings additionalSettings() {
        return Settings.builder().put("transport.type", TRANSPORT).build();
    }

    @Override
    public Map<String, Supplier<Transport>> getTransports(
            Settings settings, ThreadPool threads, PageCacheRecycler pages, CircuitBreakerService breakers,
            NamedWriteableRegistry registry, NetworkService network, Tracer tracer) {
        return Map.of(TRANSPORT, () ->
                new TcpTransport(settings, Version.CURRENT, threads, pages, breakers, registry, network, tracer) {
            @Override
            protected void doStart() {
                profileSettings.forEach(this::bindServer);
                super.doStart();
            }

            @Override
            protected TcpServerChannel bind(String name, InetSocketAddress address) {
                return new NoSocket(new InetSocketAddress(address.getAddress(), 9300));
            }

            @Override
            protected TcpChannel initiateChannel(DiscoveryNode node) throws IOException {
                throw new IOException("This node connects to no other.");
            }

            @Override
            protected void stopInternal() {}
        });
    }

    /** A node must publish an address, though it calls itself without the network. */
    private record NoSocket(InetSocketAddress getLocalAddress) implements TcpServerChannel {
        @Override
        public boolean isOpen() {
            return false;
        }

        @Override
        public void addCloseListener(ActionListener<Void> listener) {
            listener.onResponse(null);
        }

        @Override
        public void close() {}
    }
}
