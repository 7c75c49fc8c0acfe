import com.google.gson.Gson;
import com.sun.net.httpserver.HttpServer;
import com.tencent.polaris.api.core.ConsumerAPI;
import com.tencent.polaris.api.core.ProviderAPI;
import com.tencent.polaris.api.pojo.Instance;
import com.tencent.polaris.api.pojo.RouteArgument;
import com.tencent.polaris.api.pojo.SourceService;
import com.tencent.polaris.api.rpc.CommonProviderBaseEntity;
import com.tencent.polaris.api.rpc.GetInstancesRequest;
import com.tencent.polaris.api.rpc.GetOneInstanceRequest;
import com.tencent.polaris.api.rpc.InstanceDeregisterRequest;
import com.tencent.polaris.api.rpc.InstanceRegisterRequest;
import com.tencent.polaris.client.api.SDKContext;
import com.tencent.polaris.configuration.api.core.ConfigFileService;
import com.tencent.polaris.configuration.factory.ConfigFileServiceFactory;
import com.tencent.polaris.factory.ConfigAPIFactory;
import com.tencent.polaris.factory.api.DiscoveryAPIFactory;
import com.tencent.polaris.ratelimit.api.core.LimitAPI;
import com.tencent.polaris.ratelimit.api.rpc.Argument;
import com.tencent.polaris.ratelimit.api.rpc.QuotaRequest;
import com.tencent.polaris.ratelimit.api.rpc.QuotaResultCode;
import com.tencent.polaris.ratelimit.factory.LimitAPIFactory;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.BiFunction;
import java.util.function.Function;

/**
 * polaris-java behind a small HTTP server, with the routes of the Go peer.
 *
 * <p>Usage: Peer LISTEN NAMING_SERVER CONFIG_SERVER TOKEN
 */
public final class Peer {
  private static final String HOST = "127.0.0.1";
  private static final Gson JSON = new Gson();

  /** The defaults, but with no port open beyond loopback, and patience for a cold JVM. */
  private static final String SETTINGS =
      """
      global:
        api: {timeout: 10s}
        serverConnector: {addresses: ["%1$s"], token: "%3$s", connectTimeout: 10s}
        admin: {host: 127.0.0.1}
        statReporter:
          enable: false
          plugin: {prometheus: {namespace: Polaris, service: polaris.pushgateway}}
      config:
        serverConnector: {addresses: ["%2$s"], token: "%3$s", connectTimeout: 10s}
      """;

  private final ProviderAPI provider;
  private final ConsumerAPI consumer;
  private final LimitAPI limits;
  private final ConfigFileService configs;
  private final Map<String, List<String>> changes = new HashMap<>();

  private Peer(SDKContext context) {
    provider = DiscoveryAPIFactory.createProviderAPIByContext(context);
    consumer = DiscoveryAPIFactory.createConsumerAPIByContext(context);
    limits = LimitAPIFactory.createLimitAPIByContext(context);
    configs = ConfigFileServiceFactory.createConfigFileService(context);
  }

  public static void main(String[] args) throws IOException {
    var yaml = SETTINGS.formatted(args[1], args[2], args[3]).getBytes(StandardCharsets.UTF_8);
    var settings = ConfigAPIFactory.loadConfig(new ByteArrayInputStream(yaml));
    var peer = new Peer(SDKContext.initContextByConfig(settings));
    var listen = args[0].split(":");
    var server = HttpServer.create(new InetSocketAddress(listen[0], Integer.parseInt(listen[1])), 0);
    serve(server, "/register", peer::register);
    serve(server, "/deregister", peer::deregister);
    serve(server, "/pick", peer::pick);
    serve(server, "/instances", peer::instances);
    serve(server, "/quota", peer::quota);
    serve(server, "/config", peer::config);
    server.start();
  }

  private static void serve(HttpServer server, String path, Function<Call, Object> handler) {
    server.createContext(
        path,
        exchange -> {
          var query = new HashMap<String, String>();
          for (var pair : exchange.getRequestURI().getRawQuery().split("&")) {
            var parts = pair.split("=", 2);
            query.put(parts[0], URLDecoder.decode(parts[1], StandardCharsets.UTF_8));
          }
          var body = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8);
          String answer;
          try {
            answer = JSON.toJson(handler.apply(new Call(query, body)));
            exchange.sendResponseHeaders(200, 0);
          } catch (RuntimeException error) {
            answer = error.toString();
            exchange.sendResponseHeaders(502, 0);
          }
          try (var out = exchange.getResponseBody()) {
            out.write(answer.getBytes(StandardCharsets.UTF_8));
          }
        });
  }

  private Object register(Call call) {
    var request = new InstanceRegisterRequest();
    var body = call.fill(request);
    request.setTtl(body.ttl());
    request.setMetadata(body.metadata());
    return provider.registerInstance(request).getInstanceId();
  }

  private Object deregister(Call call) {
    var request = new InstanceDeregisterRequest();
    call.fill(request);
    provider.deRegister(request);
    return null;
  }

  private Object pick(Call call) {
    var request = new GetOneInstanceRequest();
    request.setNamespace(call.namespace());
    request.setService(call.service());
    request.setServiceInfo(call.caller());
    return Map.of("instance", describe(consumer.getOneInstance(request).getInstance()));
  }

  private Object instances(Call call) {
    var request = new GetInstancesRequest();
    request.setNamespace(call.namespace());
    request.setService(call.service());
    request.setServiceInfo(call.caller());
    var instances = Arrays.stream(consumer.getInstances(request).getInstances());
    return Map.of("instances", instances.map(Peer::describe).toList());
  }

  @SuppressWarnings("deprecation") // Its successor takes a whole framework's request context.
  private Object quota(Call call) {
    var request = new QuotaRequest();
    request.setNamespace(call.namespace());
    request.setService(call.service());
    request.setMethod(call.query().get("method"));
    request.setArguments(call.arguments(Argument::buildHeader, Argument::buildCustom));
    request.setCount(1);
    return Map.of("allowed", limits.getQuota(request).getCode() == QuotaResultCode.QuotaResultOk);
  }

  private Object config(Call call) {
    var name = call.query().get("file");
    var parts = name.split("/", 3);
    var file = configs.getConfigFile(parts[0], parts[1], parts[2]);
    if (!changes.containsKey(name)) {
      var heard = new CopyOnWriteArrayList<String>();
      file.addChangeListener(event -> heard.add(Objects.toString(event.getNewValue(), "")));
      changes.put(name, heard);
    }
    return Map.of("content", Objects.toString(file.getContent(), ""), "changes", changes.get(name));
  }

  private static Map<String, Object> describe(Instance i) {
    return Map.of(
        "id", i.getId(), "host", i.getHost(), "port", i.getPort(), "metadata", i.getMetadata());
  }

  private record Registration(int port, Integer ttl, Map<String, String> metadata, String token) {}

  private record Call(Map<String, String> query, String body) {
    String namespace() {
      return query.get("service").split("/", 2)[0];
    }

    String service() {
      return query.get("service").split("/", 2)[1];
    }

    Registration fill(CommonProviderBaseEntity request) {
      var registration = JSON.fromJson(body, Registration.class);
      request.setNamespace(namespace());
      request.setService(service());
      request.setHost(HOST);
      request.setPort(registration.port());
      request.setToken(registration.token());
      return registration;
    }

    SourceService caller() {
      var caller = new SourceService();
      caller.setNamespace(namespace());
      caller.setArguments(arguments(RouteArgument::buildHeader, RouteArgument::buildCustom));
      return caller;
    }

    <T> Set<T> arguments(BiFunction<String, String, T> header, BiFunction<String, String, T> label) {
      var arguments = new HashSet<T>();
      query.forEach(
          (name, value) -> {
            var parts = name.split("\\.", 2);
            switch (parts[0]) {
              case "header" -> arguments.add(header.apply(parts[1], value));
              case "label" -> arguments.add(label.apply(parts[1], value));
              default -> {}
            }
          });
      return arguments;
    }
  }
}
