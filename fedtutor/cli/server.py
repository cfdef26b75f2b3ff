"""`fedtutor server`: set up and run a coordinator, and decide who belongs."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_server.admin.folder import InstitutionCertificate
    from fedtutor_server.monitoring.acts import Acts

app = typer.Typer(help="Coordinate a federation.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The school's name in the federation.")]
Certificate = Annotated[
    Path | None, typer.Option(help="The institution's certificate and its chain, in PEM.")
]
Key = Annotated[Path | None, typer.Option(help="That certificate's private key.")]
Authority = Annotated[Path | None, typer.Option(help="The root that the chain leads to.")]


@app.command()
def init(
    host: Annotated[
        str, typer.Argument(help="The name or IP address at which schools reach this machine.")
    ],
    port: Annotated[int, typer.Option(help="The one port that schools connect to.")] = 9092,
    certificate: Certificate = None,
    key: Key = None,
    authority: Authority = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Make a coordinator's folder, with a certificate authority of its own unless given one."""
    from fedtutor_server.admin.folder import ServerHome

    home = ServerHome.create(folder, host, port, _institution(certificate, key, authority))
    print(f"Made a coordinator for {home.coordinator.address} in {folder}.")
    print("Next, run `fedtutor server start`, and `fedtutor server invite NAME` for each school.")


@app.command()
def start(
    listen: Annotated[
        str | None, typer.Option(help="The IP address to listen on. By default, all that fit.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Where the public port is forwarded to.")
    ] = None,
    dashboard_host: Annotated[
        str,
        typer.Option(help="The dashboard's address. Off loopback, /metrics needs a token too."),
    ] = "127.0.0.1",
    dashboard_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The dashboard's port. 0 takes any free one.")
    ] = 9100,
    dashboard_url: Annotated[
        str | None, typer.Option(help="Where a browser finds it, behind a proxy or a container.")
    ] = None,
    dashboard_link: Annotated[
        list[str] | None, typer.Option(help="LABEL=URL of a page for the dashboard to point to.")
    ] = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Run the coordinator, its dashboard and /metrics until interrupted."""
    from fedtutor_common.runtime import children, logs
    from fedtutor_server.admin.folder import ServerHome
    from fedtutor_server.admin.supervisor import Supervisor

    links = dict(link.partition("=")[::2] for link in dashboard_link or [])
    home = ServerHome(folder)
    logs.log_to_stderr()
    children.exit_on_sigterm()
    supervisor = Supervisor(home, listen=listen, port=port)
    with supervisor.started():
        from fedtutor_server import monitoring

        with monitoring.serving(
            folder, host=dashboard_host, port=dashboard_port, public_url=dashboard_url, links=links
        ) as link:
            print(f"Schools connect to {home.coordinator.address}.\nDashboard: {link}")
            print(f"To act from it too: {monitoring.acting_link(link, folder)}", flush=True)
            supervisor.watch()


@app.command()
def renew(
    certificate: Certificate = None,
    key: Key = None,
    authority: Authority = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Replace the TLS certificate. A running coordinator takes it up, and its run goes on."""
    from fedtutor_server.admin import certificates
    from fedtutor_server.admin.folder import ServerHome

    home, trusted = ServerHome(folder), folder / certificates.AUTHORITY_FILE
    before = trusted.read_bytes()
    home.renew(_institution(certificate, key, authority or (trusted if certificate else None)))
    until = time.strftime("%Y-%m-%d", time.gmtime(certificates.expires_at(folder)))
    print(f"The certificate is valid until {until}.")
    if trusted.read_bytes() != before:
        print(f"The authority has changed: each school must copy {trusted} into its site's folder.")


@app.command()
def invite(
    name: Name,
    out: Annotated[Path | None, typer.Option(help="The default is NAME.invitation.")] = None,
    force: options.Force = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Write the one file that a school needs to join. `--out -` prints it."""
    from fedtutor_server.admin import invitations
    from fedtutor_server.admin.folder import ServerHome

    home, path = ServerHome(folder), out or Path()
    if str(out) == "-":
        print(_acts(folder).invite(name))
        return
    if path.is_dir():
        path /= invitations.file_name(home, name)
    _acts(folder).invite(name, path, force=force)
    print(f"Send {path} to {name}. It works once, and you approve the school afterwards.")


@app.command()
def approve(
    name: Name,
    fingerprint: Annotated[
        str | None, typer.Option(help="Approve only if this, from the school, is its key.")
    ] = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Let a school that has joined take part, from the next round on."""
    print(_acts(folder).approve(name, fingerprint))


@app.command()
def revoke(name: Name, folder: options.ServerFolder = options.SERVER_FOLDER) -> None:
    """Shut a school out at once, or withdraw its invitation."""
    print(_acts(folder).revoke(name))


@app.command()
def sites(folder: options.ServerFolder = options.SERVER_FOLDER, json: options.Json = False) -> None:
    """List the schools, and whether they are connected."""

    from fedtutor.reporting.terminal import console, format_time, text_table
    from fedtutor_server.admin.folder import ServerHome
    from fedtutor_server.admin.membership import MemberStore

    members = MemberStore(ServerHome(folder).folder).sites()
    if json:
        keys = "name", "state", "fingerprint", "version", "online", "last_seen"
        options.print_json({"sites": [{key: getattr(m, key) for key in keys} for m in members]})
        return
    rows = []
    for site in members:
        seen = format_time(site.last_seen) if site.last_seen else "never"
        connected = "now" if site.online else seen
        rows.append([site.name, site.state, connected, site.version or "", site.fingerprint or ""])
    table = text_table(["Site", "State", "Connected", "Version", "Fingerprint"], rows)
    table.columns[-1].no_wrap = True
    console().print(table if members else "No sites yet. Run `fedtutor server invite NAME`.")


@app.command()
def acts(folder: options.ServerFolder = options.SERVER_FOLDER, json: options.Json = False) -> None:
    """List what was done to the federation, by command or from the dashboard, oldest first."""
    from fedtutor.reporting.terminal import format_time
    from fedtutor_server.admin.act_log import ActLog
    from fedtutor_server.admin.folder import ServerHome

    record = ActLog(ServerHome(folder).folder).latest()[::-1]
    if json:
        options.print_json({"acts": [act._asdict() for act in record]})
        return
    for act in record:
        print(f"{format_time(act.time)} {act.what} ({act.by})")
    if not record:
        print("Nothing has been done yet.")


def _acts(folder: Path) -> "Acts":
    from fedtutor_server.monitoring.acts import Acts

    return Acts.by_command(folder)


def _institution(
    certificate: Path | None, key: Path | None, authority: Path | None
) -> "InstitutionCertificate | None":
    from fedtutor_server.admin.folder import InstitutionCertificate

    if certificate and key and authority:
        return InstitutionCertificate(certificate, key, authority)
    if certificate or key or authority:
        raise InputError("An institution's certificate needs --certificate, --key and --authority.")
    return None
